"""Stopping a child process when its parent exits, so that none is left orphaned."""

import ctypes
import os
import signal
import sys
import threading
from contextlib import suppress

_PR_SET_PDEATHSIG = 1


def stop_with_parent() -> None:
    """Shut down cleanly when stdin closes, which it does however the parent ends."""

    def watch() -> None:
        with suppress(OSError):
            while os.read(0, 1024):
                pass
        os.kill(os.getpid(), signal.SIGTERM)

    if sys.platform == "linux":  # A paused process would not see its stdin close, so have it resumed.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGCONT)
    threading.Thread(target=watch, daemon=True).start()
