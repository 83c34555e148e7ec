"""Starting the child process that computes jobs, and keeping it warm, with its imports and encoder, between jobs."""

import multiprocessing
import signal
import subprocess
import sys
import threading

from uace.running.process_tuning import environment

MODULE = "uace_workers.job_process"


class Child:
    def __init__(self) -> None:
        self.pipe, theirs = multiprocessing.Pipe()
        self.is_fresh = True
        self.owner: str | None = None
        """The owner whose files it has opened, if the launcher keeps owners apart."""
        self._is_paused = False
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

    def set_paused(self, is_paused: bool) -> None:
        if is_paused != self._is_paused:
            self.process.send_signal(signal.SIGSTOP if is_paused else signal.SIGCONT)
            self._is_paused = is_paused

    def stop(self) -> None:
        with self.pipe, self.process:
            self.process.kill()


class Launcher:
    """Keeps at most one idle child process, and stops it after `warm_seconds`."""

    def __init__(self, warm_seconds: float) -> None:
        self._warm_seconds = warm_seconds
        self._idle: Child | None = None
        self._timer = threading.Timer(0, self.stop)
        self._lock = threading.RLock()

    def take(self, owner: str | None = None) -> Child:
        """Return the idle child, or a new one if that has died or has worked for an owner other than `owner`."""
        with self._lock:
            child = self._idle
            if child and child.process.poll() is None and child.owner in (None, owner):
                self._idle = None
            else:
                child = None
            self.stop()
        child = child or Child()
        child.owner = owner
        return child

    def keep(self, child: Child) -> None:
        child.is_fresh = False
        child.set_paused(False)
        with self._lock:
            self.stop()
            self._idle = child
            self._timer = threading.Timer(min(self._warm_seconds, threading.TIMEOUT_MAX), self.stop)
            self._timer.daemon = True
            self._timer.start()

    def stop(self) -> None:
        with self._lock:
            self._timer.cancel()
            if self._idle:
                self._idle.stop()
                self._idle = None
