"""The service among what operators put around it: nginx, PgBouncer, Redis with TLS, Sentinel and a list of hosts."""

import re
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import pytest
import redis
import sqlalchemy as sa
from kombu.exceptions import OperationalError

from benchmarks.servers import Redis, free_port, program, until
from tests.support.manual import examples
from tests.support.samples import parts, refusal
from tests.support.servers import Stack
from uace import Client
from uace_service.broker import Broker
from uace_service.settings import ServiceSettings
from uace_service.store.database import connect


@contextmanager
def running(command, port, **how):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, **how) as process:
        try:
            until(lambda: socket.create_connection(("127.0.0.1", port)), tolerate=[OSError]).close()
            yield
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def folder():
    """One that the servers can enter when they are not root."""
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o777)
        yield Path(name)


@pytest.fixture(scope="module")
def tls_redis(folder):
    """The URL of a Redis whose certificate, which is for `localhost`, signs itself."""
    key, certificate, port = folder / "key.pem", folder / "certificate.pem", free_port()
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost"
    subprocess.run([program("openssl"), *request.split(), "-keyout", key, "-out", certificate], check=True)
    options = f"--port 0 --tls-port {port} --bind 127.0.0.1 --tls-auth-clients no --dir {folder}".split()
    with running([program("redis-server"), *options, "--tls-cert-file", certificate, "--tls-key-file", key], port):
        yield f"rediss://localhost:{port}/0?ssl_ca_certs={certificate}"


@pytest.fixture(scope="module")
def bouncer(folder, postgres):
    """The URL of a new database behind PgBouncer, which hands its few connections round after each transaction."""
    port, database = free_port(), postgres.new_database().rpartition("/")[2]
    (folder / "pgbouncer.ini").write_text(
        f"[databases]\n* = host=127.0.0.1 port={postgres.port} user=uace\n[pgbouncer]\nlisten_addr = 127.0.0.1\n"
        f"listen_port = {port}\nunix_socket_dir =\nauth_type = any\npool_mode = transaction\ndefault_pool_size = 3\n"
        "server_round_robin = 1\n"
    )
    with running(
        [program("pgbouncer", "usr/sbin/pgbouncer"), "-q", folder / "pgbouncer.ini"], port, **postgres.as_user
    ):
        yield f"postgresql://uace@127.0.0.1:{port}/{database}"


@pytest.fixture(scope="module")
def proxied(tmp_path_factory, folder, bouncer, tls_redis):
    """A service on those two, and the URL of the manual's nginx before it, which takes 1 MB at most."""
    settings, port = {"database_url": bouncer, "broker_url": tls_redis, "path_prefix": "/uace/"}, free_port()
    with Stack(tmp_path_factory.mktemp("proxied"), **settings) as stack:
        stack.start(worker=False).spawn("worker")
        location = examples("service.md", "nginx")[0].replace("http://127.0.0.1:8000", stack.url)
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        (folder / "nginx.conf").write_text(
            f"daemon off; master_process off; pid {folder}/nginx.pid; events {{}} http {{ access_log off; "
            + "".join(f"{kind}_temp_path {folder}/{kind}; " for kind in kinds)
            + f"server {{ listen 127.0.0.1:{port}; {location.replace('10g', '1m')} }} }}"
        )
        with running([program("nginx", "usr/sbin/nginx"), "-e", "stderr", "-c", folder / "nginx.conf"], port):
            yield stack, f"http://127.0.0.1:{port}/uace"


def test_jobs_run_through_all_three_and_every_link_leads_somewhere(proxied, tmp_path):
    stack, url = proxied
    for name, content in parts().items():
        (tmp_path / name).write_bytes(content)
    with Client(url) as client, httpx.Client(trust_env=False) as http:
        given = {name: tmp_path / name for name in parts()}
        jobs = [client.wait(client.submit(**given, options={"seed": seed}).id) for seed in range(8)]
        assert client.report(jobs[0].id).methods["uace"].status == "succeeded"
        posted = http.post(f"{url}/explanations", files=parts())
        links = [posted.headers["location"], posted.json()["links"]["self"], next(client.jobs()).links.self]
        links += [jobs[0].links.report, jobs[0].links.report_csv]
        for page in ("/", "/docs"):
            found = re.findall(r"""(?:href=|src=|url: )["']((?!data:|https?:)[^"']+)""", http.get(url + page).text)
            assert len(found) > 2
            links += [httpx.URL(url + page).join(link).path for link in found]
        for link in links:
            assert http.get(httpx.URL(url).join(link)).status_code == 200, link
        assert http.get(f"{url}/openapi.json").json()["servers"] == [{"url": "/uace"}]
        client.delete(jobs[0].id)
    assert [stack.http.get(path).status_code for path in ("/readyz", "/uace/readyz")] == [200, 200]
    assert not re.findall("WARNING|ERROR", stack.log())


def test_the_client_names_a_proxys_limit(proxied, tmp_path):
    (tmp_path / "large").write_bytes(bytes(1_100_000))
    with Client(proxied[1]) as client:
        error = refusal(client.submit, activations=tmp_path / "large", concepts=["a"])
    assert (error.code, "proxy" in error.detail) == ("upload_too_large", True)


def test_a_certificate_is_verified_unless_the_url_says_not_to(tls_redis):
    unknown = tls_redis.partition("?")[0]
    for url in (tls_redis, f"{unknown}?ssl_cert_reqs=none"):
        assert Broker(ServiceSettings(broker_url=url)).waiting() >= 0
    for url in (unknown, tls_redis.replace("localhost", "127.0.0.1")):
        with pytest.raises((OperationalError, redis.ConnectionError), match="CERTIFICATE_VERIFY_FAILED"):
            Broker(ServiceSettings(broker_url=url)).waiting()


def test_sentinel_leads_to_the_master(folder):
    master, port = Redis(), free_port()
    (folder / "sentinel.conf").write_text(
        f"port {port}\nbind 127.0.0.1\nsentinel monitor main 127.0.0.1 {master.port} 1"
    )
    with ExitStack() as stack:
        stack.callback(master.stop)
        stack.enter_context(running([program("redis-server"), folder / "sentinel.conf", "--sentinel"], port))
        Broker(ServiceSettings(broker_url=f"sentinel://127.0.0.1:{port}/0", sentinel_master="main")).publish(["job"])
        assert master.client.llen("uace") == 1


def test_of_several_hosts_the_one_that_answers_is_taken(postgres):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = postgres.new_database().replace("@", f"@127.0.0.1:{closed.getsockname()[1]},")
        with (engine := connect(ServiceSettings(database_url=url))).connect() as connection:
            assert connection.scalar(sa.text("SELECT current_database()")) == url.rpartition("/")[2]
        engine.dispose()
