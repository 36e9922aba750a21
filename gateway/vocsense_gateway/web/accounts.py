"""Who may use the dashboard and the API."""

import hashlib
import re
import secrets
import threading
import unicodedata
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from argon2 import PasswordHasher
from argon2.exceptions import VerifyMismatchError
from sqlalchemy import Table, delete, insert, select, update

from vocsense_core.errors import VocsenseError
from vocsense_gateway.store.store import Store
from vocsense_gateway.store.tables import sessions, tokens, users

Role = Literal["viewer", "operator"]

SHORTEST_PASSWORD = 12
LONGEST_PASSWORD = 256
_NAME = re.compile(r"\w[\w.@-]{0,63}")
_RENEW_AFTER_SHARE = 0.01  # of a session's life, so that polling pages do not keep the store writing

_hasher = PasswordHasher()
_hashing = threading.Lock()  # each hash takes 64 MiB


@dataclass(frozen=True)
class Visitor:
    name: str | None  # None where the gateway asks for no login
    role: Role


class Accounts:
    def __init__(self, store: Store) -> None:
        self._store = store

    def users(self) -> list[Visitor]:
        return self._list(users)

    def tokens(self) -> list[Visitor]:
        return self._list(tokens)

    def add_user(self, name: str, role: Role, password: str, who: str) -> None:
        self._add(users, "user", name, role, who, password_hash=_hash(password))

    def set_password(self, name: str, password: str, who: str) -> None:
        self._change_user(name, who, "password changed", "", password_hash=_hash(password))

    def set_role(self, name: str, role: Role, who: str) -> None:
        self._change_user(name, who, "role changed", role, role=role)

    def remove_user(self, name: str, who: str) -> None:
        with self._store.write() as connection:
            self._remove(users, "user", name, who)
            connection.execute(delete(sessions).where(sessions.c.name == folded(name)))

    def add_token(self, name: str, role: Role, who: str) -> str:
        secret = f"voc_{secrets.token_urlsafe(32)}"
        self._add(tokens, "token", name, role, who, digest=_digest(secret))
        return secret

    def remove_token(self, name: str, who: str) -> None:
        self._remove(tokens, "token", name, who)

    def holder_of(self, token: str) -> Visitor | None:
        with self._store.read() as connection:
            row = connection.execute(select(tokens).where(tokens.c.digest == _digest(token))).first()
        return Visitor(f"token {row.name}", row.role) if row else None

    def log_in(self, name: str, password: str, now: float, life_s: float) -> str | None:
        """A new session's secret, or None for a wrong name or password."""
        name = folded(name)
        known = select(users.c.password_hash).where(users.c.name == name)
        with self._store.read() as connection:
            stored = connection.scalar(known) if _NAME.fullmatch(name) else None
        if not _matches(stored, password):
            return None
        secret = secrets.token_urlsafe(32)
        with self._store.write() as connection:
            if connection.scalar(known) != stored:
                return None  # changed or removed while the password was being checked
            connection.execute(delete(sessions).where(sessions.c.used_ms < int((now - life_s) * 1000)))
            connection.execute(
                insert(sessions).values(digest=_digest(secret), name=name, used_ms=int(now * 1000))
            )
        return secret

    def user_of(self, session: str, now: float, life_s: float) -> Visitor | None:
        own = sessions.c.digest == _digest(session)
        query = select(users.c.name, users.c.role, sessions.c.used_ms).where(
            own, users.c.name == sessions.c.name
        )
        with self._store.read() as connection:
            row = connection.execute(query).first()
        if row is None or (idle_s := now - row.used_ms / 1000) > life_s:
            return None
        if idle_s > _RENEW_AFTER_SHARE * life_s:
            # A full disk is no reason to hide the dashboard.
            with suppress(VocsenseError), self._store.write() as connection:
                connection.execute(update(sessions).where(own).values(used_ms=int(now * 1000)))
        return Visitor(row.name, row.role)

    def log_out(self, session: str) -> None:
        with self._store.write() as connection:
            connection.execute(delete(sessions).where(sessions.c.digest == _digest(session)))

    def _list(self, table: Table) -> list[Visitor]:
        with self._store.read() as connection:
            rows = connection.execute(select(table.c.name, table.c.role).order_by(table.c.name))
            return [Visitor(*row) for row in rows]

    def _add(self, table: Table, noun: str, name: str, role: Role, who: str, **secret: str) -> None:
        name = _checked(name)
        with self._store.write() as connection:
            if connection.scalar(select(table.c.name).where(table.c.name == name)):
                raise VocsenseError(f"There is already a {noun} named {name}.")
            connection.execute(insert(table).values(name=name, role=role, **secret))
            self._store.audit.add(who, f"{noun} added", name, role)

    def _remove(self, table: Table, noun: str, name: str, who: str) -> None:
        name = _checked(name)
        with self._store.write() as connection:
            if not connection.execute(delete(table).where(table.c.name == name)).rowcount:
                raise VocsenseError(f"There is no {noun} named {name}.")
            self._store.audit.add(who, f"{noun} removed", name)

    def _change_user(self, name: str, who: str, action: str, detail: str, **values: str) -> None:
        name = _checked(name)
        with self._store.write() as connection:
            if not connection.execute(update(users).where(users.c.name == name).values(values)).rowcount:
                raise VocsenseError(f"There is no user named {name}.")
            connection.execute(delete(sessions).where(sessions.c.name == name))
            self._store.audit.add(who, action, name, detail)


def folded(name: str) -> str:
    """Phones capitalise a name and add a space after it."""
    return unicodedata.normalize("NFKC", name).strip().lower()


def _checked(name: str) -> str:
    if not _NAME.fullmatch(folded(name)):
        raise VocsenseError(
            f"{name!r} is not a usable name: use up to 64 letters, digits, '.', '@', '_' and '-'."
        )
    return folded(name)


def _digest(secret: str) -> str:
    """These secrets are 256 random bits, so a quick hash is enough."""
    return hashlib.sha256(secret.encode()).hexdigest()


def _hash(password: str) -> str:
    if not SHORTEST_PASSWORD <= len(password) <= LONGEST_PASSWORD:
        raise VocsenseError(f"A password needs {SHORTEST_PASSWORD} to {LONGEST_PASSWORD} characters.")
    return _hasher.hash(unicodedata.normalize("NFKC", password))


def _matches(stored: str | None, password: str) -> bool:
    password = unicodedata.normalize("NFKC", password)
    with _hashing:
        if stored is None:
            _hasher.hash(password)  # an unknown name takes as long to refuse as a wrong password
            return False
        try:
            return _hasher.verify(stored, password)
        except VerifyMismatchError:
            return False
