"""One owner, or one slow client, must not keep the service from the others."""

import asyncio
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import numpy as np
import psutil
import pytest

from benchmarks.servers import until
from tests.support.samples import finish, lines, npz, parts, problem, refusal
from tests.support.servers import Stack
from uace import Rule
from uace.gates.gates import judge
from uace.report import report_page
from uace.report.reports import ReportReader, Selection
from uace_service.routes.read_limits import ReadLimiter
from uace_service.settings import ServiceSettings
from uace_service.store import jobs
from uace_service.store.stored_job import StoredJob


def wide_job():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(100, 20))
    logits, similarities = (features @ rng.normal(size=(20, width)) for width in (300, 200))
    arrays = npz(features=features, logits=logits, similarities=similarities / 100)
    return {"activations": arrays, "concepts": lines(f"concept {at}" for at in range(200))}


@pytest.fixture(scope="module")
def shared(tmp_path_factory, postgres):
    with Stack(tmp_path_factory.mktemp("shared"), postgres, max_open_reads=4, stall_seconds=2) as stack:
        stack.start(worker=False)
        stack.headers = {
            owner: {"Authorization": f"Bearer {stack.run('keys', 'create', owner).stdout.strip()}"}
            for owner in ("ann", "bob")
        }
        stack.wide, stack.small = (
            finish(stack.backend, owner="ann", **wide_job()),
            finish(stack.backend, owner="bob", **parts()),
        )
        yield stack


def sending(stack, start, owner="ann", rest=""):
    """Open a connection with a small window, and send a request's first line and headers."""
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.settimeout(60)
    connection.connect(("127.0.0.1", stack.port))
    head = f"{start} HTTP/1.1\r\nHost: localhost\r\nAuthorization: {stack.headers[owner]['Authorization']}\r\n"
    connection.sendall(f"{head}{rest or chr(13) + chr(10)}".encode())
    return connection


def is_served(stack, connection):
    port = connection.getsockname()[1]
    return any(entry.raddr and entry.raddr.port == port for entry in psutil.Process(stack.api.pid).net_connections())


def test_owners_take_turns_and_none_takes_every_slot():
    async def order():
        limiter, started, running = ReadLimiter(ServiceSettings(parallel_reads=2)), [], []

        async def read(owner):
            async with limiter.slot(owner):
                running.append(owner)
                started.append((owner, len(running), running.count(owner)))
                await asyncio.sleep(0.01)
                running.remove(owner)

        await asyncio.gather(*map(read, "aaaaabbbbbc"))
        return started

    owners, at_once, of_one = zip(*asyncio.run(order()), strict=True)
    assert ("".join(owners[:3]), max(at_once), max(of_one)) == ("abc", 2, 1)


def test_a_flood_of_reads_is_refused_past_its_limit_and_another_owner_is_served(shared):
    url = f"/explanations/{shared.wide}/report?top=all"
    unread = [sending(shared, f"GET {url}") for _ in range(4)]
    assert all(connection.recv(12) == b"HTTP/1.1 200" for connection in unread)
    refused = shared.http.get(url, headers=shared.headers["ann"])
    assert (problem(refused, 429)["code"], refused.headers["retry-after"]) == ("too_many_reads", "5")
    assert shared.http.get(f"/explanations/{shared.wide}", headers=shared.headers["ann"]).is_success
    assert shared.http.get(f"/explanations/{shared.small}/report", headers=shared.headers["bob"]).is_success
    until(lambda: not any(is_served(shared, connection) for connection in unread))
    until(
        lambda: shared.http.get(f"/explanations/{shared.wide}/report?top=1", headers=shared.headers["ann"]).is_success
    )
    for connection in unread:
        connection.close()
    assert "Traceback" not in shared.log()


def test_work_ends_when_its_client_leaves(shared):
    rule = {"expect": "unchanged", "measure": "effect", "concept": "*", "baseline": shared.wide}
    with suppress(httpx.ReadTimeout):
        headers = shared.headers["ann"] | {"X-Request-ID": "left"}
        shared.http.post(
            f"/explanations/{shared.wide}/gate", json={"rules": [rule] * 100}, headers=headers, timeout=0.3
        )
    (line,) = until(lambda: [line for line in shared.log().splitlines() if '"left"' in line])
    assert "/gate 400" in line


def test_stalled_uploads_and_silent_sockets_are_dropped_and_leave_no_file(shared):
    form = "Content-Type: multipart/form-data; boundary=x\r\nContent-Length: 99000000\r\n\r\n"
    part = '--x\r\nContent-Disposition: form-data; name="file"; filename="f"\r\n\r\n'

    def files():
        return [entry for entry in psutil.Process(shared.api.pid).open_files() if str(shared.temporary) in entry.path]

    upload = sending(shared, "POST /artifacts", rest=form + part + "0" * 5_000_000)
    stalled = [upload, sending(shared, "GET /jobs", rest="X-"), socket.create_connection(("127.0.0.1", shared.port))]
    until(lambda: all(is_served(shared, connection) for connection in stalled))
    until(lambda: not any(is_served(shared, connection) for connection in stalled) and not files())
    for connection in stalled:
        connection.close()


def test_a_slow_upload_and_a_long_wait_outlast_the_stall_limit(shared):
    def slowly():
        yield b'--x\r\nContent-Disposition: form-data; name="file"; filename="f"\r\n\r\n'
        for _ in range(40):
            time.sleep(0.1)
            yield b"0"
        yield b"\r\n--x--\r\n"

    headers = shared.headers["ann"] | {"Content-Type": "multipart/form-data; boundary=x"}
    with ThreadPoolExecutor() as pool:
        waited = pool.submit(shared.post, headers=shared.headers["bob"] | {"Prefer": "wait=4"}, **parts())
        assert shared.http.post("/artifacts", content=slowly(), headers=headers).status_code == 201
    assert (waited.result().status_code, waited.result().headers["vary"]) == (202, "Prefer")


@pytest.mark.parametrize(("path", "methods"), [("/explanations", "GET, POST"), ("/explanations/x", "GET, DELETE")])
def test_allow_lists_every_method_of_a_path(shared, path, methods):
    assert shared.http.put(path).headers["allow"] == methods


@pytest.mark.parametrize(
    "read",
    [
        lambda job: judge(job, [Rule(expect="in_top", concept="wing", top=2)]),
        lambda job: report_page.render_report(ReportReader(job, Selection()), 5),
    ],
)
def test_a_job_that_is_deleted_before_any_of_a_reads_steps_is_not_found(backend, read):
    steps = []
    read(StoredJob(backend.db, "local", finish(backend, **parts()), lambda: steps.append(len(steps))))
    for step in steps[1:]:
        job_id, count = finish(backend, **parts()), iter(steps)

        def delete(job_id=job_id, count=count, step=step):
            if next(count) == step:
                jobs.delete(backend.db, backend.blobs, "local", job_id)

        assert refusal(read, StoredJob(backend.db, "local", job_id, delete)).code == "not_found"
