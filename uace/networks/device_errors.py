"""Telling hardware failures from model errors. CUDA's libraries raise plain errors, so this matches their text."""

import re

from uace.errors import UaceError

_NO_MEMORY = re.compile(r"CUDA.*out of memory|ALLOC(ATION)?_FAILED|Failed to allocate memory")
_UNFIT = re.compile(r"NVIDIA driver|driver version is insufficient|no kernel image is available")
_GPU_FAULT = re.compile(r"CUDA error|CUBLAS_STATUS|CUDNN_STATUS|cuDNN error|unable to find an engine")


def is_out_of_memory(error: Exception) -> bool:
    # By name, to avoid importing torch.
    named = isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError"
    is_onnx = type(error).__module__.startswith("onnxruntime")  # ONNX Runtime's errors are not RuntimeErrors.
    return named or ((isinstance(error, RuntimeError) or is_onnx) and bool(_NO_MEMORY.search(str(error))))


def machines_fault(error: Exception) -> UaceError | None:
    """Return the error to show the user if the hardware is at fault, or None if it is not."""
    if is_out_of_memory(error):
        detail = (
            "The worker or its GPU ran out of memory. Send less, or ask the operator to lower UACE_BATCH_SIZE "
            "and to see what else is using it."
        )
        return UaceError("out_of_memory", detail)
    if isinstance(error, RuntimeError) and _UNFIT.search(str(error)):
        detail = "The worker's GPU or its driver is too old for its PyTorch. Ask the operator. The log has the cause."
        return UaceError("device_unavailable", detail)
    if isinstance(error, RuntimeError) and _GPU_FAULT.search(str(error)):
        detail = "The worker's GPU failed, perhaps because it is full. The worker's log has the cause. Submit again."
        return UaceError("device_unavailable", detail)
    return None
