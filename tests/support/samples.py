"""Small inputs with a known answer, and ways to run them without a service."""

import io
import os
import tarfile
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tests.support.servers import unavailable
from uace import Options, UaceError
from uace.inputs.admission.explanation import admit
from uace.methods.base import Probe
from uace.pipelines.caller import Caller
from uace.pipelines.explanation import pipeline
from uace.running.work import Work
from uace.storage.blobs import identify
from uace_service.settings import ServiceSettings
from uace_service.store import jobs
from uace_service.store.artifacts import Content
from uace_service.store.results import write

ROOT = Path(__file__).parents[2]
DATA = Path(os.environ.get("SHARED_DATA", ROOT.parent / "shared" / "data"))
CONCEPTS = ["wing", "wheel", "fur", "sky", "road", "whisker"]
CLASSES = ["plane", "car", "cat"]
TINY_MODEL = {"architecture": "timm:test_resnet", "preprocess": {"size": 32, "crop_pct": 0.95}}


def shared(path):
    return DATA / path if (DATA / path).exists() else unavailable(f"the real data is not in {DATA}")


def planted(n=120, d=16, k=6, classes=3, seed=0):
    """A probe in which class j relies on concept j, and the features encode every concept."""
    rng = np.random.default_rng(seed)
    latent = rng.normal(size=(n, 6))
    mixing = np.hstack([np.eye(6), rng.normal(size=(6, max(0, k - 6))) / 3])[:, :k]
    similarities = 0.2 + 0.02 * (latent @ mixing + 0.3 * rng.normal(size=(n, k)))
    features = latent @ rng.normal(size=(6, d)) + 0.2 * rng.normal(size=(n, d))
    return Probe(features, 3 * latent[:, :classes] + 0.5 * rng.normal(size=(n, classes)) + 1, similarities)


def cifar():
    with np.load(shared("cifar10-clip/activations.npz")) as arrays:
        return Probe(*(arrays[key].astype(float) for key in ("features", "logits", "similarities")))


def npz(**arrays):
    buffer = io.BytesIO()
    np.savez(buffer, **{key: value for key, value in arrays.items() if value is not None})
    return buffer.getvalue()


def lines(entries):
    return "".join(f"{entry}\n" for entry in entries).encode()


def parts(probe=None, names=CONCEPTS, **changes):
    """The `activations` and `concepts` parts for a probe."""
    probe = probe or planted()
    arrays = {
        "features": probe.features,
        "logits": probe.logits,
        "similarities": probe.similarities,
        "class_names": CLASSES if probe.logits.shape[1] == 3 else None,
    }
    return {"activations": npz(**arrays | changes), "concepts": lines(names)}


def slow_job():
    """Parts and options of a job that computes for minutes."""
    names = [f"c{k}" for k in range(800)]
    options = {"method_options": {"uace": {"tuning": "pyro"}}}
    return {"options": options, **parts(planted(n=3000, k=800), names)}


def encoded(image, kind="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def tarred(files, compression=""):
    """A value that is a string becomes a symbolic link to that path."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=f"w:{compression}") as archive:
        for name, content in files.items():
            info = tarfile.TarInfo(name)
            if isinstance(content, str):
                info.type, info.linkname = tarfile.SYMTYPE, content
                archive.addfile(info)
            else:
                info.size = len(content)
                archive.addfile(info, io.BytesIO(content))
    return buffer.getvalue()


def work_of(options=None, settings=None, owner="local", **given):
    """The files and the admitted work. There is no cache unless `settings` has a `data_dir`."""
    settings = ServiceSettings(**{"cache_bytes": 10**9 if "data_dir" in (settings or {}) else 0} | (settings or {}))
    files = {part: io.BytesIO(content) for part, content in given.items()}
    admitted = admit(files, Options.parse(options or {}), settings)
    return files, Work(owner, {part: identify(file)[0] for part, file in files.items()}, admitted, settings)


def run(options=None, settings=None, **given):
    """Admission and the pipeline, in this process."""
    return pipeline.run(*work_of(options, settings, **given), Caller())


def finish(backend, options=None, owner="local", **given):
    """A job that has succeeded, put straight into the store."""
    files, work = work_of(options, **given)
    contents = {part: Content.of(file) for part, file in files.items()}
    submission = jobs.Submission(owner, work.kind, work.options, contents, None, "", None)
    job, _ = jobs.create(backend.db, backend.blobs, submission, backend.settings)
    outcome = pipeline.run(files, replace(work, id=job.id), Caller())
    jobs.succeed(backend.db, jobs.claim(backend.db, job.id, backend.settings), outcome, write)
    return job.id


def means(results):
    return np.array([entry.mean for entry in results.classes])


def warning_codes(results):
    return {warning.code for warning in results.summary.warnings}


def refusal(call, *arguments, **keywords):
    with pytest.raises(UaceError) as caught:
        call(*arguments, **keywords)
    return caught.value


def problem(response, status):
    """The problem document of an error response."""
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    assert response.json()["status"] == status
    return response.json()
