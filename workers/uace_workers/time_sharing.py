"""Sharing one worker between a long job and the jobs of owners who would otherwise have no worker.

Much work cannot be split into shards: one image's attribution, training, or fitting a method. So once a job has had its
turn, the worker may pause its process and run another owner's job in a second process. They take turns until one ends.
A paused job keeps its memory and its lease, and computes the same numbers as if it had never been paused.
"""

import threading
import time
from collections import deque
from dataclasses import dataclass

import psutil

from uace_service.settings import ServiceSettings

# A turn is longer than a shard, so that an ordinary shard is never paused.
_SHARDS_A_TURN = 2
_SHORTEST_TURN_SECONDS = 1
# The share of the machine's memory that must stay available while several jobs are in it.
_SPARE_MEMORY = 0.05


@dataclass(eq=False)
class Slot:
    """One job or shard on the worker."""

    memory_bytes: int = 0


class TimeSharing:
    """The jobs on one worker, and whose turn it is. Each job is supervised by a thread of its own."""

    def __init__(self, settings: ServiceSettings) -> None:
        self._settings = settings
        self._turn_seconds = max(_SHARDS_A_TURN * settings.shard_seconds, _SHORTEST_TURN_SECONDS)
        self._lock = threading.RLock()
        self._slots: list[Slot] = []  # In the order of their arrival.
        self._turns: deque[Slot] = deque()  # The first has the turn.
        self._turn_started = time.monotonic()
        self._is_closed = not settings.shard_seconds

    def add(self) -> Slot:
        """Add a job. It gets the turn at once, and the job that had the turn goes to the back."""
        with self._lock:
            self._slots.append(slot := Slot())
            self._turns.rotate(-1)
            self._turns.appendleft(slot)
            self._turn_started = time.monotonic()
            return slot

    def remove(self, slot: Slot) -> None:
        with self._lock:
            if self.has_turn(slot):
                self.next_turn()
            self._slots.remove(slot)
            self._turns.remove(slot)

    def next_turn(self) -> None:
        """Pass the turn on. A job that is alone keeps it, and its turn stays over, so another can join at any time."""
        with self._lock:
            if self.is_shared:
                self._turns.rotate(-1)
                self._turn_started = time.monotonic()

    def close(self) -> None:
        """Take no more jobs, because the worker is short of memory or its GPU has failed."""
        self._is_closed = True

    def has_turn(self, slot: Slot) -> bool:
        with self._lock:
            return self._turns[0] is slot

    @property
    def is_shared(self) -> bool:
        return len(self._slots) > 1

    @property
    def is_turn_over(self) -> bool:
        return time.monotonic() - self._turn_started > self._turn_seconds

    @property
    def is_open(self) -> bool:
        """Whether another job may join. Once the last has left, the worker goes back to the broker for work."""
        return bool(self._slots) and not self._is_closed

    def must_leave(self, slot: Slot) -> bool:
        """Return whether the jobs do not fit in memory together, and this is the one that arrived last."""
        with self._lock:
            if not (self.is_shared and slot is self._slots[-1]):
                return False
            used = sum(entry.memory_bytes for entry in self._slots)
        machine = psutil.virtual_memory()
        return used > self._settings.max_job_memory_bytes or machine.available < _SPARE_MEMORY * machine.total
