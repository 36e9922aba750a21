"""The application: routes, static files, limits, and errors as one sentence."""

from importlib.metadata import distribution
from pathlib import Path

from fastapi import APIRouter, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.gzip import GZipMiddleware
from fastapi.responses import FileResponse, JSONResponse, Response
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel
from starlette.types import Scope

from vocsense_core import __version__
from vocsense_core.errors import NotFound, VocsenseError
from vocsense_gateway.leaks.plan import outlines_of
from vocsense_gateway.site import Site
from vocsense_gateway.store.database import StoreUnavailable
from vocsense_gateway.store.store import Store
from vocsense_gateway.web import access, monitoring
from vocsense_gateway.web.api import boxes, exports, forecasts, incidents, maps, questions, reports, status
from vocsense_gateway.web.context import Context, Vitals
from vocsense_gateway.web.guard import Guard
from vocsense_gateway.web.throttle import Throttle

LARGEST_BODY_BYTES = 32_768
_STATIC = Path(__file__).with_name("static")
_DESCRIPTION = "Times are Unix seconds, or milliseconds where a name ends in _ms. What is missing is null."

_pages = APIRouter(include_in_schema=False)


class Refusal(BaseModel):
    detail: str


class _Revalidated(StaticFiles):
    """Browsers keep these files, but ask each time, so that an upgrade never mixes old and new modules."""

    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers["Cache-Control"] = "no-cache"
        return response


@_pages.get("/")
async def _index() -> FileResponse:
    return FileResponse(_STATIC / "index.html")


@_pages.get(f"/{status.PLOTLY}")
def _plotly() -> FileResponse:
    path = str(distribution("plotly").locate_file("plotly/package_data/plotly.min.js"))
    return FileResponse(path, headers={"Cache-Control": "public, max-age=31536000, immutable"})


def create_app(site: Site, store: Store, vitals: Vitals = dict) -> FastAPI:
    settings = site.settings.web
    app = FastAPI(
        title="vocsense",
        version=__version__,
        description=_DESCRIPTION,
        docs_url=None,  # both documentation pages load from a CDN
        redoc_url=None,
        max_body_size=LARGEST_BODY_BYTES,
        responses={"4XX": {"model": Refusal, "description": "Refused, with the cause in one sentence."}},
        generate_unique_id_function=lambda route: route.name,
        exception_handlers={VocsenseError: _refused, RequestValidationError: _invalid},
    )
    app.state.context = Context(site, store, vitals, outlines_of(site))
    app.state.throttle = Throttle()
    # `boxes` comes last: a station's name may hold a slash, so its route would take in the longer ones.
    for module in (status, maps, forecasts, incidents, questions, reports, exports, boxes):
        app.include_router(module.router, dependencies=[access.viewer])
    for router in (access.router, monitoring.router, _pages):
        app.include_router(router)
    app.mount("/static", _Revalidated(directory=_STATIC))
    if settings.login_required:  # over loopback, compressing takes longer than sending
        app.add_middleware(GZipMiddleware, compresslevel=2)
    app.add_middleware(Guard, settings=settings)
    return app


async def _refused(_: Request, error: VocsenseError) -> JSONResponse:
    status = {StoreUnavailable: 503, NotFound: 404}.get(type(error), 422)
    return JSONResponse({"detail": str(error)}, status)


async def _invalid(_: Request, error: RequestValidationError) -> JSONResponse:
    first = error.errors()[0]
    name = next(part for part in reversed(first["loc"]) if isinstance(part, str))
    cause = first["msg"].removeprefix("Value error, ")
    return JSONResponse({"detail": f"{name}: {cause[:1].lower()}{cause[1:]}."}, 422)
