"""One request to a service. Addresses hold passwords and tokens, so no error repeats one."""

from collections.abc import Mapping
from typing import Any

import requests

from vocsense_core.errors import VocsenseError

_TIMEOUT_S = 10
_FINAL = (400, 413, 422)  # the message itself is at fault


class Undelivered(VocsenseError):
    pass


class Refused(Undelivered):
    """Trying the same message again would not help."""


class Needless(Refused):
    """The service has no use for it, so nothing was tried."""


def request(method: str, url: str, content: Any = None, headers: Mapping[str, str] | None = None) -> bytes:
    """Returns the start of the answer."""
    try:
        # A redirect would turn a POST into a GET, which succeeds and delivers nothing.
        with requests.request(
            method,
            url,
            json=content,
            headers=headers,
            timeout=_TIMEOUT_S,
            allow_redirects=method == "GET",
            stream=True,
        ) as answer:
            if not 200 <= answer.status_code < 300:
                kind = Refused if answer.status_code in _FINAL else Undelivered
                raise kind(f"The server answered with status {answer.status_code}.")
            return next(answer.iter_content(4096), b"") if headers else b""
    except requests.Timeout:
        raise Undelivered(f"The server did not answer within {_TIMEOUT_S} s.") from None
    except requests.exceptions.SSLError:
        raise Undelivered("The server's TLS certificate or protocol was not accepted.") from None
    except requests.ConnectionError:
        raise Undelivered("The server cannot be reached.") from None
    except requests.RequestException, ValueError:
        raise Undelivered("The address is not a valid URL.") from None
