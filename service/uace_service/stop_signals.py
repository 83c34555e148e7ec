"""Turning the signals that ask a process to stop into an event."""

import atexit
import signal
import threading
from collections.abc import Callable
from queue import SimpleQueue


def stop_on_signals(also: Callable[[], None] = lambda: None) -> threading.Event:
    """Return an event that the first stop signal sets, after calling `also`. Later signals change nothing.

    A handler can interrupt any line of the main thread, including another handler, so it must neither take a lock nor
    raise. `Event.set` takes a lock. `SimpleQueue.put` is made for this, and a thread does the rest.
    """
    received: SimpleQueue[int] = SimpleQueue()
    stopping = threading.Event()

    def wait() -> None:
        received.get()
        also()
        stopping.set()

    numbers = [signal.SIGTERM, signal.SIGINT, signal.SIGQUIT]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # `nohup` ignores it on purpose.
        numbers.append(signal.SIGHUP)
    for number in numbers:
        signal.signal(number, lambda number, _: received.put(number))
        atexit.register(signal.signal, number, signal.SIG_IGN)  # Python removes its handlers as it exits.
    threading.Thread(target=wait, daemon=True).start()
    return stopping
