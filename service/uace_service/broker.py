"""The Celery broker. Its messages only wake workers: the queue is in the database, so a lost message loses no job."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import sqlalchemy as sa
from celery import Celery
from kombu.exceptions import ChannelError
from kombu.transport import redis, virtual
from kombu.transport.sqlalchemy import Transport

from uace.running.splitting import Role
from uace.storage.permissions import data_folder
from uace_service.settings import ServiceSettings

TASK = "uace.explain"
QUEUES: dict[Role, str] = {"estimates": "uace", "networks": "uace.networks"}
log = logging.getLogger(__name__)


class _RedisQos(redis.QoS):  # type: ignore[misc]
    """Makes kombu forget a message even if acknowledging it to Redis fails.

    Otherwise, when Redis is down at that moment, kombu counts the message as held for ever and takes no other.
    """

    def ack(self, delivery_tag: str) -> None:
        try:
            super().ack(delivery_tag)
        finally:
            virtual.QoS.ack(self, delivery_tag)


redis.Channel.QoS = _RedisQos


class Broker:
    def __init__(self, settings: ServiceSettings) -> None:
        self._embedded = settings.broker_url is None
        # SQLAlchemy reads the path out of a URL, so it must be quoted as one.
        path = settings.data_dir.resolve() / "broker.db"
        url = settings.broker_url or f"sqla+{sa.URL.create('sqlite', database=str(path)).render_as_string()}"
        if self._embedded:
            Transport.polling_interval = 0.2  # As a transport option, it would be passed to `create_engine`.
            data_folder(settings.data_dir).make_database(path.name)
        # The SQLAlchemy transport hands its options to `create_engine`, which refuses Redis's.
        options: dict[str, Any] = {"connect_args": {"timeout": 30}}
        if not self._embedded:
            options = {"socket_connect_timeout": 2, "socket_timeout": 10}
        if url.startswith("sentinel://"):
            options["master_name"] = settings.sentinel_master
        if url.startswith("rediss://") and "ssl_cert_reqs=" not in url:  # Left alone, kombu accepts any certificate.
            url += f"{'&' if '?' in url else '?'}ssl_cert_reqs=required"
        self.celery = Celery("uace", set_as_current=False)
        self.celery.conf.update(
            # Unlike `broker_url`, these are not overridden by another project's CELERY_BROKER_URL.
            broker_read_url=url,
            broker_write_url=url,
            broker_transport_options=options,
            broker_connection_max_retries=None,
            broker_channel_error_retry=True,
            task_default_queue=QUEUES["estimates"],
            task_ignore_result=True,
            # Together these keep a busy worker from reserving a job that an idle one could start.
            task_acks_late=True,
            worker_prefetch_multiplier=1,
            worker_enable_remote_control=False,
            worker_hijack_root_logger=False,
        )

    @contextmanager
    def _connection(self) -> Iterator[Any]:
        """Yield a connection that fails at once if the broker is down. Left to itself, kombu would keep trying."""
        with self.celery.connection_for_write() as connection:
            connection.ensure_connection(max_retries=0)
            try:
                yield connection
            finally:
                if self._embedded:  # kombu never closes it, and it holds one of the pool's few connections.
                    connection.default_channel.session.close()

    def publish(self, job_ids: list[str], role: Role = "estimates") -> None:
        """Send a message for each job or shard, after its row is committed. A shard's message has its job's id.

        A failure is only logged, because the reconciler publishes again.
        """
        try:
            with self._connection() as connection:
                for job_id in job_ids:
                    self.celery.send_task(TASK, args=[job_id], queue=QUEUES[role], connection=connection, retry=False)
        except Exception as error:
            log.warning("Could not publish %d job(s), which stay queued: %s", len(job_ids), error)

    def declare(self) -> None:
        """Create the SQLite broker's tables before two processes can race to create them."""
        if self._embedded:
            with self._connection() as connection:
                for queue in QUEUES.values():
                    connection.default_channel.queue_declare(queue)

    def waiting(self, role: Role = "estimates") -> int:
        """Count the messages that no worker has taken. Raise if the broker is unreachable."""
        with self._connection() as connection, suppress(ChannelError):  # Redis deletes a queue that is empty.
            return int(connection.default_channel.queue_declare(QUEUES[role], passive=True).message_count)
        return 0

    def sweep(self) -> None:
        """Delete consumed messages from the SQLite broker, whose transport never does."""
        if self._embedded:
            with self._connection() as connection:
                channel = connection.default_channel
                channel.session.query(channel.message_cls).filter_by(visible=False).delete()
                channel.session.commit()
