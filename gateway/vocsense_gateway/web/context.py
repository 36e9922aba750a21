"""What every route is handed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, Request

from vocsense_gateway.site import Site
from vocsense_gateway.store.store import Store

Vitals = Callable[[], Mapping[str, float]]


@dataclass(frozen=True)
class Context:
    site: Site
    store: Store
    vitals: Vitals
    outlines: dict[str, Any]


async def _context(request: Request) -> Context:
    return request.app.state.context


Here = Annotated[Context, Depends(_context)]
