"""Choosing each image's two donors for a swap. With labels, two jobs on one probe set choose the same."""

from collections import deque

import numpy as np

from uace.networks.cache import digest
from uace.pipelines.explanation.measurements import Measurements
from uace.pipelines.explanation.samples import main_classes, rank_within_key
from uace.stats.columns import Indices


def choose_donors(hosts: Indices, pool: Indices, measured: Measurements, seed: int) -> dict[int, tuple[int, int]]:
    """Return, by each host's row, the rows of a donor of its own class and of one of another class.

    Donors come from `pool`, and never from the host's cluster. Each is used once before any is used again. The other
    classes take turns, so that each gives as many parts as it gets. A host is left out if it can get no donors.
    """
    assert measured.rows.pixels is not None
    classes = main_classes(measured)
    clusters = measured.clusters.numbers
    pixels = measured.rows.pixels
    shuffled = np.array(sorted(pool.tolist(), key=lambda row: digest(seed.to_bytes(8) + pixels[row].tobytes())), int)
    # Prefer donors that are not hosts themselves, and one from every cluster before a second from any.
    preferred = shuffled[np.lexsort((np.isin(shuffled, hosts), rank_within_key(clusters[shuffled])))]
    queues: dict[int, deque[int]] = {}
    for row in preferred.tolist():
        queues.setdefault(classes[row], deque()).append(row)
    queues = {index: rows for index, rows in queues.items() if len(np.unique(clusters[rows])) > 1}

    def next_donor(index: int, host: int) -> int:
        queue = queues[index]
        while clusters[queue[0]] == clusters[host]:
            queue.rotate(-1)
        queue.rotate(-1)
        return queue[-1]

    hosts = shuffled[np.isin(shuffled, hosts) & np.isin(classes[shuffled], list(queues))]
    sampled = np.unique(classes[hosts])
    reported = np.intersect1d(sampled, measured.reported)
    chosen = {}
    for host, turn in zip(hosts.tolist(), rank_within_key(classes[hosts]).tolist(), strict=True):
        own = classes[host]
        # A class that is not reported serves only to receive the parts of those that are.
        givers = sampled if own in reported else reported
        others = givers[givers != own]
        if not len(others):
            others = np.setdiff1d(list(queues), own)
        if len(others):
            other = others[(np.searchsorted(others, own) + turn) % len(others)]
            chosen[host] = (next_donor(own, host), next_donor(other, host))
    return chosen
