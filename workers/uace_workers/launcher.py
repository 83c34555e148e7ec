"""Starting the child process that computes jobs, and keeping it warm, with its imports and encoder, between jobs."""

import multiprocessing
import subprocess
import sys
import threading

from uace.running.process_tuning import environment

MODULE = "uace_workers.job_process"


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
    """Keeps at most one idle child process, and stops it after `warm_seconds`."""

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
