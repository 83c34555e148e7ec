#!/usr/bin/env bash
# The CUDA tests and the GPU study, for a machine that has PyTorch, timm and transformers but no network.
#
#   benchmarks/gpu.sh pack [PYTHON_VERSION]   with a network: fill gpu-kit/ with the other wheels and the photographs
#   benchmarks/gpu.sh                         on the GPU machine, in a copy of the checkout with gpu-kit/
#   benchmarks/gpu.sh COMMAND...              there, any other command with those wheels
set -euo pipefail
cd "$(dirname "$0")/.."

WHEELS="alembic amqp annotated-types billiard celery click-didyoumean click-plugins click-repl defusedxml fastapi
fastapi-offline ftfy httptools hypothesis kombu mako obstore open-clip-torch opentelemetry-api pi-heif platformdirs
prompt-toolkit psycopg psycopg-binary pycocotools pydantic pydantic-core pydantic-settings pyro-api pyro-ppl
python-dotenv python-multipart redis sortedcontainers sqlalchemy standardwebhooks starlette tenacity typing-inspection
tzlocal uvicorn vine wcwidth"

if [ "${1:-}" = pack ]; then
    rm -rf gpu-kit
    # shellcheck disable=SC2086
    .venv/bin/pip download --quiet --no-deps --only-binary :all: --python-version "${2:-3.12}" \
        --platform manylinux_2_28_x86_64 --platform manylinux_2_17_x86_64 --platform manylinux2014_x86_64 \
        --constraint constraints.txt --dest gpu-kit/wheels $WHEELS
    mkdir -p gpu-kit/data/coco
    cp "${SHARED_DATA:-../shared/data}"/coco/{images.zip,concepts.txt} gpu-kit/data/coco
    exit
fi

site=$(mktemp -d)
trap 'rm -rf "$site"' EXIT
python3 -m pip install --quiet --no-index --no-deps --no-compile --target "$site" gpu-kit/wheels/*.whl
export PYTHONPATH="$PWD:$PWD/service:$PWD/workers:$PWD/migrations:$site" PYTHONUNBUFFERED=1
if [ $# -gt 0 ]; then
    "$@"
else
    python3 -m pytest tests/integration/test_cuda.py
    python3 -m benchmarks gpu --data gpu-kit/data
fi
