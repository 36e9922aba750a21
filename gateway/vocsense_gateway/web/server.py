"""The dashboard's HTTP server, on a thread of its own."""

import socket
import ssl
import threading
from typing import Self

import uvicorn

from vocsense_core.errors import VocsenseError
from vocsense_gateway.site import Site
from vocsense_gateway.store.store import Store
from vocsense_gateway.web.app import create_app
from vocsense_gateway.web.context import Vitals


class WebServer:
    def __init__(
        self,
        site: Site,
        store: Store,
        *,
        port: int | None = None,
        vitals: Vitals = dict,
    ) -> None:
        self._settings = settings = site.settings.web
        self.port = settings.port if port is None else port
        config = uvicorn.Config(
            create_app(site, store, vitals),
            ssl_certfile=site.folder / settings.certificate if settings.certificate else None,
            ssl_keyfile=site.folder / settings.key if settings.key else None,
            log_config=None,
            log_level="warning",
            access_log=False,
            server_header=False,
            lifespan="off",
            ws="none",
            timeout_keep_alive=30,  # longer than the pages' polling, so that they keep their connections
            timeout_graceful_shutdown=2,
        )
        try:
            config.load()
        except (ssl.SSLError, FileNotFoundError, PermissionError, IsADirectoryError) as error:
            cause = "they are not a matching PEM pair" if isinstance(error, ssl.SSLError) else error.strerror
            files = f"{settings.certificate} and {settings.key}"
            raise VocsenseError(f"The dashboard cannot use {files} for TLS: {cause}.") from error
        self._server = uvicorn.Server(config)
        self._thread: threading.Thread | None = None

    @property
    def url(self) -> str:
        host = (
            self._settings.names[0]
            if self._settings.certificate and self._settings.names
            else self._settings.host
        )
        scheme = "https" if self._settings.certificate else "http"
        return f"{scheme}://{f'[{host}]' if ':' in host else host}:{self.port}"

    def start(self) -> Self:
        host = self._settings.host
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            listener = socket.create_server((host, self.port), family=family, dualstack_ipv6=host == "::")
        except OSError as error:
            cause = (error.strerror or str(error)).partition(" (while")[0]
            raise VocsenseError(
                f"The dashboard cannot listen on {host} port {self.port}: {cause}."
            ) from error
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
        self.port = listener.getsockname()[1]
        self._thread = threading.Thread(target=self._server.run, args=([listener],), name="web", daemon=True)
        self._thread.start()
        return self

    def stop(self) -> None:
        self._server.should_exit = True
        if self._thread:
            self._thread.join()

    __enter__ = start

    def __exit__(self, *_: object) -> None:
        self.stop()
