"""Completion webhooks, following the Standard Webhooks specification."""

import json
import logging
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

from standardwebhooks import Webhook

from uace.contract.jobs import WebhookState
from uace.errors import UaceError
from uace.version import __version__
from uace_service import logs
from uace_service.backend import Backend
from uace_service.settings import ServiceSettings
from uace_service.store import deliveries

RETRY_SECONDS = (5, 30, 300, 1800, 2 * 3600, 5 * 3600, 10 * 3600, 24 * 3600)
_AT_ONCE = 16
_TIMEOUT_SECONDS = 15
log = logging.getLogger(__name__)


def check_url(text: str, settings: ServiceSettings) -> None:
    """Raise unless the URL, parsed as the sender will parse it, is http or https at a host that the operator lists."""
    import httpx  # A service with no webhooks never loads it.

    try:
        url = httpx.URL(text)
        host = url.netloc.decode()  # It has the port too, unless that is the scheme's default.
        default_port = {"http": 80, "https": 443}.get(url.scheme)
        listed = bool(default_port) and not {host, f"{host}:{default_port}"}.isdisjoint(settings.webhook_hosts)
    except (httpx.InvalidURL, UnicodeError):
        listed = False
    if not listed:
        detail = "`webhook` must be an http or https URL at a host and port in UACE_WEBHOOK_HOSTS. Ask the operator."
        raise UaceError("webhook_not_allowed", detail, "options")


def deliver_webhooks(backend: Backend) -> None:
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        while due := deliveries.take_due(backend.db, _AT_ONCE):
            list(pool.map(lambda delivery: _attempt(backend, delivery), due))


def _attempt(backend: Backend, delivery: deliveries.Delivery) -> None:
    import httpx

    job = delivery.job
    problem = None
    final = False
    logs.context.set({"job_id": job.id})
    try:
        check_url(delivery.url, backend.settings)  # The list may have changed since the submission.
        status = _send(delivery, backend.settings)
        if not 200 <= status < 300:
            problem = f"The receiver answered {status}."
            final = status == 410
    except UaceError as error:
        problem = error.detail
    except httpx.HTTPError as error:
        problem = f"The receiver did not answer ({type(error).__name__})."
    attempts = (job.webhook.attempts if job.webhook else 0) + 1
    retry = None
    if not problem:
        state = WebhookState(status="delivered", attempts=attempts)
    elif final or attempts > len(RETRY_SECONDS):
        state = WebhookState(status="failed", attempts=attempts, error=problem)
    else:
        state = WebhookState(status="pending", attempts=attempts, error=problem)
        retry = RETRY_SECONDS[attempts - 1]
    deliveries.record(backend.db, job.id, state, retry)
    log.log(logging.WARNING if problem else logging.INFO, "Webhook attempt %d: %s", attempts, problem or "delivered")


def _send(delivery: deliveries.Delivery, settings: ServiceSettings) -> int:
    import httpx

    job = delivery.job.under(settings.path_prefix).model_dump(mode="json", exclude={"webhook"})
    event = {"type": f"{job['kind']}.{job['status']}", "timestamp": job["finished_at"]}
    body = json.dumps(event | {"data": job | {"owner": delivery.owner}})
    message_id = f"msg_{delivery.job.id}"
    sent = datetime.now(UTC).replace(microsecond=0)
    keys = [*settings.webhook_keys, *settings.webhook_keys_of(delivery.owner)]
    signatures = (Webhook(key).sign(message_id, sent, body) for key in keys)
    headers = {
        "Content-Type": "application/json",
        "User-Agent": f"uace/{__version__}",
        "webhook-id": message_id,
        "webhook-timestamp": f"{sent.timestamp():.0f}",
        "webhook-signature": " ".join(signatures),
    }
    # Streaming leaves the answer's body, of whatever size, unread.
    with httpx.stream(
        "POST", delivery.url, content=body, headers=headers, timeout=_TIMEOUT_SECONDS, follow_redirects=False
    ) as response:
        return response.status_code
