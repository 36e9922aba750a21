"""The newest forecast, and how earlier ones turned out."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query

from vocsense_gateway.reports.forecast_view import Forecast, Scores, forecast_view, scores
from vocsense_gateway.web.context import Here

router = APIRouter(prefix="/api", tags=["forecasts"])


@router.get("/forecast")
def forecast(
    here: Here, quantity: str, box: str | None = None, interval: Literal["90", "95", "99"] = "90"
) -> Forecast | None:
    """The newest forecast at every box, or at one. Null until there is one."""
    return forecast_view(here.site, here.store, quantity, box, int(interval))


@router.get("/skill")
def skill(here: Here, quantity: str, days: Annotated[int | None, Query(ge=1, le=36_500)] = None) -> Scores:
    """Errors of issued forecasts against what then happened, beside persistence; over `days`, or ever."""
    return scores(here.store, quantity, days)
