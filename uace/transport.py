"""Requests to the service: retried where that may help, and with its problems turned into `UaceError`."""

import os
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from uace.contract.jobs import Problem
from uace.errors import UaceError

if TYPE_CHECKING:
    import httpx

_PASSING = (429, 502, 503, 504)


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
            raise UaceError("service_unreachable", f"{url!r} is no URL. Start it with http:// or https://.")
        self.close: Callable[[], None] = self._http.close

    def request(self, method: str, path: str, **arguments: Any) -> "httpx.Response":
        """Send a request, and repeat it after a lost connection or a busy service.

        Every request of the client is safe to repeat, and files are sent again from their start.
        """
        import httpx

        for attempt in range(self._retries + 1):
            pause, last = min(0.5 * 2**attempt, 30), attempt == self._retries
            try:
                response = self._http.request(method, path, **arguments)
            except httpx.TransportError as error:
                if last:
                    raise UaceError("service_unreachable", f"No answer from {self._http.base_url}: {error}") from error
            else:
                if last or response.status_code not in _PASSING:
                    break
                asked = response.headers.get("retry-after", "")
                pause = min(int(asked), 60) if asked.isdecimal() else pause
            time.sleep(pause)
        return response

    def send(self, method: str, path: str, **arguments: Any) -> bytes:
        """Send a request and return the response's body. Raise `UaceError` unless it succeeded."""
        response = self.request(method, path, **arguments)
        if response.is_success:
            return response.content
        if response.headers.get("content-type") == "application/problem+json":
            problem = Problem.model_validate_json(response.content)
            raise UaceError(problem.code, problem.detail, problem.part)
        if response.status_code == 413:
            detail = f"A proxy before {self._http.base_url} refused the upload's size. Ask to have its limit raised."
            raise UaceError("upload_too_large", detail)
        detail = f"{self._http.base_url} answered {response.status_code}. Is it the URL of a uace service?"
        raise UaceError("unexpected_response", detail)
