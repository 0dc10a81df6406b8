"""Asks a server for a file, and asks again after a failure that may pass."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

import requests
import tenacity
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from harness import __version__

_ATTEMPTS = 6
_FIRST_WAIT_SECONDS = 0.5
_LONGEST_WAIT_SECONDS = 300
_TIMEOUT_SECONDS = (15, 60)


class TransientError(Exception):
    """A failure that another attempt may not meet."""

    def __init__(self, reason: str, least_wait: float = 0) -> None:
        super().__init__(reason)
        self.least_wait = least_wait


class RefusedError(Exception):
    """A failure that another attempt would meet too."""


@contextmanager
def response_to(session: requests.Session, url: str, headers: Mapping[str, str]) -> Iterator[requests.Response]:
    """A successful response. Read its body inside the block, where a cut connection is a `TransientError` too."""
    headers = {"User-Agent": f"clinical-harness/{__version__}", **headers}
    try:
        with session.get(url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS) as response:
            status = f"HTTP {response.status_code} {response.reason}"
            if response.status_code in (408, 429) or response.status_code >= 500:
                asked = 0.0
                with suppress(InvalidHeader):
                    asked = Retry().parse_retry_after(response.headers.get("Retry-After", "0"))
                raise TransientError(status, asked)
            if not response.ok:
                raise RefusedError(status)
            yield response
    except requests.RequestException as error:
        raise TransientError(f"the connection failed ({type(error).__name__})") from error


def retrying(stop: threading.Event | None = None) -> tenacity.Retrying:
    """Calls a function again after each `TransientError`, until the attempts are used up or `stop` is set."""
    stop = stop or threading.Event()
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(TransientError),
        stop=tenacity.stop_after_attempt(_ATTEMPTS) | tenacity.stop_when_event_set(stop),
        wait=_back_off,
        sleep=tenacity.nap.sleep_using_event(stop),
        reraise=True,
    )


def _back_off(state: tenacity.RetryCallState) -> float:
    """Doubling waits, or what the server asks for."""
    doubling = tenacity.wait_exponential(_FIRST_WAIT_SECONDS) + tenacity.wait_random(0, _FIRST_WAIT_SECONDS)
    error = state.outcome.exception() if state.outcome else None
    return min(max(doubling(state), getattr(error, "least_wait", 0)), _LONGEST_WAIT_SECONDS)
