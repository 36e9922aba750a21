"""The report's part on leaks: each one, the mass by equipment, and the time that was not covered."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from vocsense_analysis.leaks.dispersion import CALM
from vocsense_analysis.leaks.estimate import rounded
from vocsense_analysis.report import Report
from vocsense_gateway.reports.leak_cover import NOT_SEARCHED, Cover
from vocsense_gateway.reports.leak_masses import MASS, RATE, by_equipment

_MOST_ROWS = 5000
_ORIGINS = {"unknown": "Not placed", "outside": "Outside the fence, not ours"}


def leak_facts(table: pd.DataFrame, cover: Cover) -> dict[str, str]:
    """For the report's summary."""
    origins, sums = table["origin"].value_counts(), by_equipment(table)
    words = {"site": "on the site", "outside": "from outside", "unknown": "not placed"}
    facts = {
        "Leaks": ", ".join(f"{origins[key]} {text}" for key, text in words.items() if key in origins) or "0"
    }
    if sums["weighed"].any():
        totals = sums[sums["weighed"] > 0].groupby("gas")[MASS].sum()
        facts["Mass from the site's leaks"] = "; ".join(
            _interval(row, "kg", str(gas)) for gas, row in totals.iterrows()
        )
    low, high = (f"{100 * (1 - share):.0f}" for share in cover.shares["Covered"].agg(["max", "min"]))
    facts["Not covered for leaks"] = (
        f"{low} % of the time" if low == high else f"{low} to {high} % of the time, by equipment"
    )
    return facts


def add_leaks(report: Report, table: pd.DataFrame, cover: Cover, when: Callable[[int], str]) -> None:
    report.heading("Leaks")
    if NOT_SEARCHED in cover.shares:
        report.warning("Leaks were not searched for in readings that an earlier release of vocsense stored.")
    if table.empty:
        report.text("No leak is on record.")
    else:
        report.text(
            "Places, rates and masses are modelled from the boxes' rises and the wind, with 90 % intervals "
            "in brackets. A mass is the part within this period."
        )
        if len(table) > _MOST_ROWS:
            report.warning(f"The first {_MOST_ROWS} of {len(table)}: the CSV and the sums have them all.")
        report.table(pd.DataFrame([_listed(row, when) for _, row in table[:_MOST_ROWS].iterrows()]))
    if len(sums := by_equipment(table)):
        report.heading("Mass by equipment").text(
            "Of the leaks that were found and placed on the site. It leaves out smaller ones, and what "
            "escaped unseen while the equipment was not covered."
        )
        report.table(
            pd.DataFrame(
                {
                    "Equipment": row["equipment"],
                    "Leaks": row["leaks"],
                    "Not weighed": row["leaks"] - row["weighed"],
                    "Mass": _interval(row[MASS], "kg", row["gas"]),
                }
                for _, row in sums.iterrows()
            )
        )
    report.heading("Time not covered")
    if cover.problem:
        report.warning(f"All of it. {cover.problem}")
        return
    report.text(
        f"A minute is covered when a working box lies downwind of the equipment, in a wind of {CALM:g} m/s "
        "or more. A leak that begins and ends outside such minutes is missed. Imported hours cover nothing. "
        "Shares are of the period, in per cent. The smallest leak would show in half of the covered minutes."
    )
    if cover.sampled_days < cover.days:
        report.text(f"This is from {cover.sampled_days} of the {cover.days} days, spread evenly.")
    shares = (100 * cover.shares).round(1)
    shares["Smallest leak (kg/h)"] = cover.smallest.map(lambda rate: float(f"{rate:.2g}"))
    report.table(shares.rename_axis("Equipment"))


def _listed(row: Any, when: Callable[[int], str]) -> dict[str, object]:
    def clock(name: str) -> str:
        return when(round(1000 * row[name].timestamp()))

    source = _ORIGINS.get(row["origin"], "On the site")
    if pd.notna(row["equipment"]):
        source = f"{row['equipment']} ({100 * row['probability']:.0f}\u00a0%)"
    if pd.notna(row["radius"]):
        source += f", within {row['radius']:.0f}\u00a0m of {row['latitude']:.5f}, {row['longitude']:.5f}"
    elif row["boxes"]:
        source += f", seen at {row['boxes'].split()[0]}"
    unseen = "" if row["end_measured"] == "yes" else " or later"
    return {
        "Incident": "–" if pd.isna(row["incident"]) else int(row["incident"]),
        "From": clock("start"),
        "To": "going on" if pd.isna(row["end"]) else clock("end") + unseen,
        "Source": f"{source}. {row['doubt']}".strip(),
        "Rate": _interval(row[RATE], "kg/h", row["gas"]),
        "Mass": _interval(row[MASS], "kg", row["gas"]),
    }


def _interval(values: pd.Series, unit: str, gas: str) -> str:
    if values.isna().any():
        return "not known"
    best, lower, upper = map(rounded, values)
    return f"{best}\u00a0{unit} ({lower}\u00a0to\u00a0{upper})" + (f" as {gas}" if gas else "")
