"""Choosing the precision of the encoder and the mask model, without importing torch. The classifier is float32."""

import ctypes
import re
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from uace.contract.built_in_encoders import SIGLIP
from uace.contract.options import Options
from uace.running.work import Work
from uace.settings import Settings


def precision_for(encoder: str | None, settings: Settings) -> str:
    """Return UACE_ENCODER_PRECISION, with `auto` resolved.

    `auto` is bfloat16 only where its speed and its effect on results have been measured: for the built-in SigLIP, on a
    CPU that has bfloat16 instructions.
    """
    if settings.encoder_precision != "auto":
        return settings.encoder_precision
    is_siglip = encoder == SIGLIP and SIGLIP not in settings.encoders
    is_on_cpu = settings.device == "cpu" or not _has_gpu_driver()
    return "bfloat16" if is_siglip and is_on_cpu and cpu_has_bfloat16() else "float32"


def job_precision(work: Work[Any]) -> str | None:
    """Return the precision of the job's encoder, or None for a kind of job that has no encoder.

    A split job keeps that of its first worker, so that its images never mix two.
    """
    if not isinstance(work.options, Options):
        return None
    return work.spent.precision or precision_for(work.options.encoder, work.settings)


def with_one_precision(work: Work[Any]) -> Work[Any]:
    """Put the `job_precision` into the job's settings, where its networks read it."""
    if not (precision := job_precision(work)):
        return work
    return replace(work, settings=work.settings.model_copy(update={"encoder_precision": precision}))


@cache
def cpu_has_bfloat16() -> bool:
    described = Path("/proc/cpuinfo")
    return described.exists() and bool(re.search(r"\b(avx512|amx)_bf16\b", described.read_text()))


@cache
def _has_gpu_driver() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True
