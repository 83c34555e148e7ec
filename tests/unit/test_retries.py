"""How the client and the worker retry. No request leaves the process, and no test sleeps."""

import threading
import time

import httpx
import pytest
import sqlalchemy as sa

from tests.support.samples import refusal
from uace import Client, UaceError
from uace.client.transport import Transport
from uace_workers.supervisor import _retry_through_outage

URL = "http://127.0.0.1"


@pytest.fixture
def pauses(monkeypatch):
    seconds = []
    monkeypatch.setattr(time, "sleep", seconds.append)
    monkeypatch.setattr(time, "monotonic", lambda: sum(seconds))
    return seconds


def in_turn(*outcomes):
    """Return a function that returns or raises each outcome in turn, and then repeats the last."""
    left = list(outcomes)

    def call(*_, **__):
        outcome = left.pop(0) if len(left) > 1 else left[0]
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    return call


@pytest.mark.parametrize(
    ("answers", "status", "expected"),
    [
        ([httpx.Response(404)], 404, []),
        ([httpx.Response(502)], 502, [0.5, 1, 2]),
        ([httpx.ReadError("lost"), httpx.Response(503), httpx.Response(200)], 200, [0.5, 1]),
        ([httpx.Response(429, headers={"Retry-After": text}) for text in ("7", "900", "soon")], 429, [7, 60, 2]),
    ],
)
def test_a_request_backs_off_or_follows_retry_after(monkeypatch, pauses, answers, status, expected):
    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", in_turn(*answers))
    assert Transport(URL, None, 1, retries=3).request("GET", "/").status_code == status
    assert pauses == expected


def test_a_service_that_never_answers_is_unreachable(monkeypatch, pauses):
    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", in_turn(httpx.ConnectError("refused")))
    assert refusal(Transport(URL, None, 1, retries=8).request, "GET", "/").code == "service_unreachable"
    assert pauses == [0.5, 1, 2, 4, 8, 16, 30, 30]


@pytest.mark.parametrize(("code", "seconds"), [("database_unavailable", 120), ("not_found", 0)])
def test_polling_outlasts_two_minutes_of_an_outage_and_no_other_error(monkeypatch, pauses, code, seconds):
    monkeypatch.setattr(Client, "get", in_turn(UaceError(code, "")))
    assert refusal(Client(URL)._poll, "id", 0).code == code
    assert sum(pauses) == seconds


def test_a_worker_repeats_a_write_through_an_outage_unless_it_is_stopping(monkeypatch, pauses):
    outage = sa.exc.TimeoutError()
    stopping = threading.Event()
    monkeypatch.setattr(stopping, "wait", lambda timeout: pauses.append(timeout))
    _retry_through_outage(in_turn(outage, outage, None), stopping)
    assert pauses == [1, 1]
    stopping.set()
    with pytest.raises(sa.exc.TimeoutError):
        _retry_through_outage(in_turn(outage, None), stopping)
