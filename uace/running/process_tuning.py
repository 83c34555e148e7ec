"""Settings for a process that does nothing but compute jobs: a worker's child, or the `uace` command.

`uace.explain` applies none of them, because that process is the user's. Values in the environment always win.
"""

import ctypes
import gc
import os
import platform

from joblib import cpu_count
from PIL import Image
from threadpoolctl import threadpool_limits

# By default glibc maps and unmaps each layer's output, and the page faults cost a third of a network's time.
# Each variable is listed with its number for `mallopt`, and its value.
_MALLOC = {"MALLOC_MMAP_THRESHOLD_": (-3, 128 << 20), "MALLOC_TRIM_THRESHOLD_": (-1, 512 << 20)}


def environment() -> dict[str, str]:
    """Return the environment for a new computing process, with what numerical libraries read when they load."""
    malloc = {name: str(value) for name, (_, value) in _MALLOC.items()}
    return {"OMP_NUM_THREADS": str(_threads())} | malloc | dict(os.environ)


def _threads() -> int:
    """Count the usable cores. By default libraries count the host's, and a container's CPU quota throttles them."""
    return cpu_count(only_physical_cores=True)


def tune_this_process() -> None:
    """Apply the settings to this process, which may have started without `environment()`."""
    Image.MAX_IMAGE_PIXELS = None  # UACE_MAX_PIXELS applies instead.
    gc.set_threshold(10_000, 10, 100)  # Otherwise garbage collection takes a tenth of the time to import torch.
    if "OMP_NUM_THREADS" not in os.environ:
        os.environ["OMP_NUM_THREADS"] = str(_threads())
        threadpool_limits(_threads())  # NumPy is already loaded.
    if platform.libc_ver()[0] == "glibc":
        for name, (parameter, value) in _MALLOC.items():
            if name not in os.environ:
                ctypes.CDLL(None).mallopt(parameter, value)
