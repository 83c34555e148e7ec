FROM python:3.11-slim

ENV PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1 HF_HOME=/models UACE_DATA_DIR=/data
# GKE mounts the GPU's driver here, and does not tell the linker. Elsewhere the folder is absent, which does no harm.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64

# On a GPU, some of torch's kernels are Triton's, which builds their launchers with a C compiler.
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev && rm -rf /var/lib/apt/lists/*

# Dependencies get their own layer, so that a change to the code does not download torch again.
# pylibjpeg decodes compressed DICOM: JPEG Lossless, 12-bit JPEG, JPEG-LS and JPEG 2000.
WORKDIR /source
COPY pyproject.toml constraints.txt ./
RUN python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" \
      > requirements.txt \
 && pip install --constraint constraints.txt --requirement requirements.txt "pylibjpeg[libjpeg,openjpeg]"
COPY . .
RUN pip install --no-deps . \
 && useradd --uid 10001 --create-home uace \
 && install --directory --owner uace --group uace /data /models

USER 10001
WORKDIR /data
EXPOSE 8000
CMD ["uace", "api", "--host", "0.0.0.0"]
