"""Keeps other sites that are open in the operator's browser from reading or changing anything."""

from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from vocsense_core.mqtt import is_loopback
from vocsense_gateway.config.web import WebSettings


def _protective_headers(settings: WebSettings) -> dict[str, str]:
    tiles = urlsplit(settings.tiles)
    policy = [
        "default-src 'none'",
        "script-src 'self'",
        "connect-src 'self'",
        "style-src 'self' 'unsafe-inline'",  # plotly.js and printed reports carry their styles inline
        "img-src 'self' data: blob:" + (f" {tiles.scheme}://{tiles.netloc}" if settings.tiles else ""),
        "base-uri 'none'",
        "form-action 'self'",
        "frame-ancestors 'none'",
    ]
    return {
        "Content-Security-Policy": "; ".join(policy),
        "Cross-Origin-Opener-Policy": "same-origin",
        "Cross-Origin-Resource-Policy": "same-origin",
        "Referrer-Policy": "strict-origin",  # public tile servers refuse requests that name no origin
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "no-store",
    }


class Guard:
    """Checks Host and Origin, and adds the protective headers that a route has not set itself."""

    def __init__(self, app: ASGIApp, settings: WebSettings) -> None:
        self._app = app
        self._names = {name.lower() for name in (settings.host, *settings.names)}
        self._headers = _protective_headers(settings)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_protected(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in self._headers.items():
                    headers.setdefault(name, value)
            await send(message)

        refusal = self._refusal(scope) if scope["type"] == "http" else None
        answer = JSONResponse({"detail": refusal}, 403) if refusal else self._app
        await answer(scope, receive, send_protected)

    def _refusal(self, scope: Scope) -> str | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "").lower()
        # A hostile name can be pointed at this address (DNS rebinding), but it still shows in Host.
        if not self._is_ours(host):
            return "This gateway does not answer to that host name: add it to `names` under [web]."
        origin = headers.get("origin")
        foreign = origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}")
        # Browsers send no Origin for images and scripts. A link to the page, as in an alarm's mail, is fine.
        embedded = headers.get("sec-fetch-site") in ("cross-site", "same-site")
        if foreign or (embedded and (scope["method"], scope["path"]) != ("GET", "/")):
            return "Requests from another site are refused."
        return None

    def _is_ours(self, host: str) -> bool:
        try:
            name = urlsplit(f"//{host}").hostname or ""
        except ValueError:
            return False
        return name in self._names or is_loopback(name)
