"""A small disk of its own for a test, and a way to fill it."""

import errno
import os
import subprocess
from contextlib import contextmanager

import pytest

from tests.support.servers import unavailable


@contextmanager
def small_disk(folder, megabytes):
    folder.mkdir()
    as_root = ["sudo", "-n"] if os.geteuid() and os.environ.get("CI") else []
    options = f"size={megabytes}m,mode=700,uid={os.geteuid()}"
    if subprocess.run([*as_root, "mount", "-t", "tmpfs", "-o", options, "tmpfs", folder]).returncode:
        unavailable("mounting a small disk needs root")
    try:
        yield folder
    finally:
        subprocess.run([*as_root, "umount", "--lazy", folder], check=True)


def fill(folder):
    """Take the disk's last byte, as another program might. Return the file that holds the space."""

    def write_for_ever(file):
        while True:
            file.write(bytes(1 << 20))

    with (folder / "filler").open("ab", buffering=0) as file, pytest.raises(OSError, match=f"{errno.ENOSPC}"):
        write_for_ever(file)
    return folder / "filler"
