import socket
import subprocess

import pytest
import torch  # noqa: F401  Its import starts a process, which no test here may.


@pytest.fixture(autouse=True)
def no_process_and_no_network(monkeypatch):
    def refuse(*arguments, **_):
        pytest.fail(f"A unit test reached for {arguments[1:]}. Move it to tests/integration.")

    monkeypatch.setattr(subprocess.Popen, "__init__", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
