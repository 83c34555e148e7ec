"""Stopping a child process when its parent exits, so that none is left orphaned."""

import os
import signal
import threading
from contextlib import suppress


def stop_with_parent() -> None:
    """Shut down cleanly when stdin closes, which it does however the parent ends."""

    def watch() -> None:
        with suppress(OSError):
            while os.read(0, 1024):
                pass
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()
