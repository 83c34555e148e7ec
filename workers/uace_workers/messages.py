"""Sending results over the pipe from the child process to its supervisor."""

import pickle
from multiprocessing.connection import Connection
from typing import Any

from uace.results.records import Outcome
from uace.running.splitting import ShardDone, Split

_RESULTS_FOLLOW = "results follow"


def send_results(pipe: Connection, results: Outcome | Split | ShardDone) -> None:
    """Send the results down the pipe as a pickled stream.

    `Connection.send` would take three times as long, and hold a second copy on each side.
    Send nothing more until the next job arrives: the receiver reads through a buffer, and would discard it.
    """
    pipe.send(_RESULTS_FOLLOW)
    with open(pipe.fileno(), "wb", closefd=False) as stream:
        pickle.dump(results, stream, protocol=5)


def receive(pipe: Connection) -> Any:
    """Return the next message, however it was sent. Raise `EOFError` if the child ended before it was whole."""
    if (message := pipe.recv()) != _RESULTS_FOLLOW:
        return message
    with open(pipe.fileno(), "rb", closefd=False) as stream:
        try:
            return pickle.load(stream)
        except pickle.UnpicklingError as error:
            raise EOFError from error
