"""Starting the computing process, and keeping it, with its imports and its encoder, for the next job."""

import multiprocessing
import os
import subprocess
import sys
import threading

from joblib import cpu_count

MODULE = "uace_workers.runtime.job_process"


def environment() -> dict[str, str]:
    """Return the child's environment, with what numerical libraries read on loading. The operator's own values win."""
    return {
        # Left alone, they count the host's cores, and a container's quota then stalls every barrier.
        "OMP_NUM_THREADS": str(cpu_count(only_physical_cores=True)),
        # glibc would map and unmap each layer's output, and the page faults cost a third of a network's time.
        "MALLOC_MMAP_THRESHOLD_": str(128 << 20),
        "MALLOC_TRIM_THRESHOLD_": str(512 << 20),
    } | dict(os.environ)


class Child:
    def __init__(self) -> None:
        self.pipe, theirs = multiprocessing.Pipe()
        self.is_fresh = True
        with theirs:
            # -P keeps a `uace_workers` folder in the current directory from being imported. A session of its own
            # keeps Ctrl-C from the child, which would count as a crash.
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", MODULE, str(theirs.fileno())],
                env=environment(),
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    def stop(self) -> None:
        with self.pipe, self.process:
            self.process.kill()


class Launcher:
    """The keeper of at most one child process, which is stopped when it has been idle for `warm_seconds`."""

    def __init__(self, warm_seconds: float) -> None:
        self._warm_seconds = warm_seconds
        self._idle: list[Child] = []
        self._timer = threading.Timer(0, self.stop)
        self._lock = threading.Lock()

    def take(self) -> Child:
        self._timer.cancel()
        with self._lock:
            if self._idle and self._idle[0].process.poll() is None:
                return self._idle.pop()
        self.stop()
        return Child()

    def keep(self, child: Child) -> None:
        child.is_fresh = False
        self._idle.append(child)
        self._timer = threading.Timer(min(self._warm_seconds, threading.TIMEOUT_MAX), self.stop)
        self._timer.daemon = True
        self._timer.start()

    def stop(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.pop().stop()
