"""A job's process does not outlive its worker."""

import subprocess
import sys

import psutil

from benchmarks.servers import until
from tests.support.servers import gone

CHILD = "from uace_service.lifeline import *; import time; stop_with_parent(); print(flush=True); time.sleep(600)"
WORKER = f"""
import subprocess, sys
child = subprocess.Popen([sys.executable, "-c", {CHILD!r}], stdin=subprocess.PIPE, start_new_session=True)
child.wait()
"""


def test_a_paused_child_exits_when_its_worker_is_killed():
    with subprocess.Popen([sys.executable, "-c", WORKER], stdout=subprocess.PIPE) as worker:
        worker.stdout.readline()
        (child,) = psutil.Process(worker.pid).children()
        child.suspend()
        until(lambda: child.status() == psutil.STATUS_STOPPED)
        worker.kill()
    try:
        until(lambda: gone(child), 10)
    finally:
        if not gone(child):
            child.kill()
