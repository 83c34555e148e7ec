"""torch's flags for TF32 are global, so this runs in a process of its own."""

import subprocess
import sys

CALLERS_FLAGS = """
import torch
from uace.networks.devices import callers_state_kept, choose_device
from uace.settings import Settings

backends = torch.backends
operations = [backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul, backends.mkldnn.conv]

def older_flags():
    for read in (torch.get_float32_matmul_precision, lambda: backends.cudnn.allow_tf32):
        try:
            yield read()
        except RuntimeError:
            pass

for setting in (
    "pass",
    "backends.cuda.matmul.allow_tf32 = True",
    "torch.set_float32_matmul_precision('medium')",
    "torch.set_float32_matmul_precision('highest'); backends.fp32_precision = 'tf32'",
    "backends.cuda.matmul.fp32_precision = 'tf32'; backends.cudnn.conv.fp32_precision = 'ieee'",
):
    exec(setting)
    before, older = [operation.fp32_precision for operation in operations], list(older_flags())
    with callers_state_kept():
        choose_device(Settings(device="cpu"))
        assert {operation.fp32_precision for operation in operations} == {"ieee"}, setting
        assert list(older_flags()) == ["highest", False], setting
    assert [operation.fp32_precision for operation in operations] == before, setting
    assert set(older) <= set(older_flags()), setting
"""


def test_the_callers_tf32_flags_of_either_kind_neither_matter_nor_change():
    """transformers' `Trainer` sets the newer flags, after which torch refuses to read the older."""
    done = subprocess.run([sys.executable, "-c", CALLERS_FLAGS], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
