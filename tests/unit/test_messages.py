"""The pipe between the supervisor and its child."""

import multiprocessing
import os

import numpy as np
import pytest

from tests.support.samples import means, parts, run
from uace_workers.messages import receive, send_results

RESULTS = run(**parts())


def test_results_arrive_after_what_was_sent_before_them():
    ours, theirs = multiprocessing.Pipe()
    for _ in range(2):
        theirs.send("progress")
        send_results(theirs, RESULTS)
        assert receive(ours) == "progress"
        np.testing.assert_array_equal(means(receive(ours)), means(RESULTS))


@pytest.mark.parametrize("share", [0.001, 0.01, 0.5, 0.999])
def test_results_that_are_cut_off_are_the_end_of_the_child(share):
    ours, theirs = multiprocessing.Pipe()
    send_results(theirs, RESULTS)
    sent = os.read(ours.fileno(), 1 << 20)
    os.write(theirs.fileno(), sent[: int(len(sent) * share)])
    theirs.close()
    with pytest.raises((EOFError, OSError)):
        receive(ours)
