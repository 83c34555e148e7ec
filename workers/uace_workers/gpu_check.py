"""Exit with an error unless the GPU that `UACE_DEVICE` names can compute.

A worker runs this in a process of its own when it starts, since its main process never imports torch.
"""

import sys

import torch

from uace.errors import UaceError
from uace.networks.devices import choose_device
from uace_service.settings import ServiceSettings

if __name__ == "__main__":
    try:
        torch.ones(2, device=choose_device(ServiceSettings.load())).sum().item()
    except (UaceError, RuntimeError) as error:
        sys.exit(str(error))
