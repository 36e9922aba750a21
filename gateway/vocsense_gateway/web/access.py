"""Logging in and out, and the roles that routes ask for."""

import logging
import math
import threading
import time
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel, Field

from vocsense_core.times import DAY_S
from vocsense_gateway.web.accounts import LONGEST_PASSWORD, Accounts, Visitor, folded
from vocsense_gateway.web.context import Here
from vocsense_gateway.web.throttle import Throttle

log = logging.getLogger(__name__)
router = APIRouter(prefix="/api", tags=["access"])

_COOKIE_LIFE_S = 400 * DAY_S  # the most that browsers allow; the gateway ends a session itself
_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-real-ip")
_bearer = HTTPBearer(auto_error=False, description="A token from `vocsense gateway token add`.")
_waiting = threading.BoundedSemaphore(8)  # so that a flood of logins leaves threads for the pages


class Login(BaseModel):
    name: str = Field(max_length=128)
    password: str = Field(max_length=LONGEST_PASSWORD)


def _cookie_name(request: Request) -> str:
    """Cookies ignore ports, and one machine may run several gateways."""
    return f"vocsense_{request.url.port or 'session'}"


def _unknown(message: str) -> HTTPException:
    return HTTPException(401, message, {"WWW-Authenticate": "Bearer"})


def _viewer(
    request: Request, here: Here, token: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]
) -> Visitor:
    accounts, settings = Accounts(here.store), here.site.settings.web
    if token:
        if holder := accounts.holder_of(token.credentials):
            return holder
        raise _unknown("This API token is unknown or was removed.")
    # Sessions run on real time, whatever the gateway's clock does.
    session = request.cookies.get(_cookie_name(request))
    if session and (user := accounts.user_of(session, time.time(), settings.session_days * DAY_S)):
        return user
    if accounts.users():
        raise _unknown("Log in, or send an API token.")
    # What a proxy passes on to loopback has come from elsewhere.
    if settings.login_required or any(header in request.headers for header in _PROXY_HEADERS):
        raise _unknown("This gateway needs a login, but has no user yet: run `vocsense gateway user add`.")
    return Visitor(None, "operator")


viewer = Depends(_viewer)
Viewer = Annotated[Visitor, viewer]


async def _operator(visitor: Viewer) -> Visitor:
    if visitor.role != "operator":
        raise HTTPException(403, "This needs the operator role.")
    return visitor


Operator = Annotated[Visitor, Depends(_operator)]


@router.post("/session", status_code=204)
def log_in(login: Login, request: Request, response: Response, here: Here) -> None:
    """Start a browser session. Scripts use a token instead."""
    settings = here.site.settings.web
    throttle: Throttle = request.app.state.throttle
    attempt = folded(login.name), request.client.host if request.client else ""
    if not _waiting.acquire(blocking=False):
        raise HTTPException(429, "Too many people are logging in at once: try again.", {"Retry-After": "1"})
    try:
        if wait := math.ceil(throttle.admit(*attempt, time.monotonic())):
            message = f"Too many failed logins: try again in {wait} s."
            raise HTTPException(429, message, {"Retry-After": str(wait)})
        life_s = settings.session_days * DAY_S
        session = Accounts(here.store).log_in(login.name, login.password, time.time(), life_s)
    finally:
        _waiting.release()
    if session is None:
        log.warning("Failed login from %s", attempt[1])  # not the name, which may be a mistyped password
        raise _unknown("Wrong name or password.")
    throttle.succeeded(*attempt)
    secure = settings.login_required or request.url.scheme == "https"
    response.set_cookie(
        _cookie_name(request), session, _COOKIE_LIFE_S, httponly=True, samesite="strict", secure=secure
    )


@router.delete("/session", status_code=204)
def log_out(request: Request, response: Response, here: Here) -> None:
    if session := request.cookies.get(_cookie_name(request)):
        Accounts(here.store).log_out(session)
    response.delete_cookie(_cookie_name(request))
