"""Sending requests to the service, with retries. An error response is raised as a `UaceError`."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from uace.contract.jobs import Problem
from uace.errors import UaceError

if TYPE_CHECKING:
    import httpx
    import tenacity

_RETRIED_STATUSES = (429, 502, 503, 504)


def _seconds_to_wait(state: "tenacity.RetryCallState") -> float:
    """Follow the response's `Retry-After`, or else back off exponentially."""
    if state.outcome and not state.outcome.failed:
        asked = state.outcome.result().headers.get("retry-after", "")
        if asked.isdecimal():
            return min(int(asked), 60)
    return min(0.5 * 2 ** (state.attempt_number - 1), 30)


class Transport:
    def __init__(self, url: str, api_key: str | None, timeout: float, retries: int) -> None:
        import httpx  # Every server and computing process imports `uace`, and this would cost each 10 MB.

        key = (api_key or os.environ.get("UACE_API_KEY", "")).strip()
        self._retries = retries
        try:
            parsed = httpx.URL(url)
            # A proxy named in the environment cannot reach this machine's loopback.
            local = parsed.host in ("127.0.0.1", "localhost", "::1")
            headers = {"Authorization": f"Bearer {key}"} if key else {}
            self._http = httpx.Client(base_url=url, headers=headers, timeout=timeout, trust_env=not local)
        except (httpx.InvalidURL, UnicodeError) as error:
            raise UaceError("service_unreachable", f"The URL or the key is malformed: {error}") from error
        if parsed.scheme not in ("http", "https"):
            raise UaceError("service_unreachable", f"{url!r} is not a URL. Start it with http:// or https://.")
        self.close: Callable[[], None] = self._http.close

    def request(self, method: str, path: str, **arguments: Any) -> "httpx.Response":
        """Send a request, and repeat it after a lost connection or a busy service.

        Every request of the client is safe to repeat, and files are sent again from their start.
        """
        import httpx
        import tenacity

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(httpx.TransportError)
            | tenacity.retry_if_result(lambda response: response.status_code in _RETRIED_STATUSES),
            wait=_seconds_to_wait,
            stop=tenacity.stop_after_attempt(self._retries + 1),
            # When the retries run out, return the last response or raise the last error.
            retry_error_callback=lambda state: state.outcome and state.outcome.result(),
        )
        try:
            return retrying(self._http.request, method, path, **arguments)
        except httpx.TransportError as error:
            raise UaceError("service_unreachable", f"No answer from {self._http.base_url}: {error}") from error

    def send(self, method: str, path: str, **arguments: Any) -> bytes:
        """Send a request and return the response's body. Raise `UaceError` unless it succeeded."""
        response = self.request(method, path, **arguments)
        if response.is_success:
            return response.content
        if response.headers.get("content-type") == "application/problem+json":
            problem = Problem.model_validate_json(response.content)
            raise UaceError(problem.code, problem.detail, problem.part)
        if response.status_code == 413:
            detail = (
                f"A proxy in front of {self._http.base_url} refused the upload as too large. Ask to have its limit "
                "raised."
            )
            raise UaceError("upload_too_large", detail)
        detail = f"{self._http.base_url} answered {response.status_code}. Is it the URL of a uace service?"
        raise UaceError("unexpected_response", detail)
