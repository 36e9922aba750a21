"""Cells to numbers: decimal commas, thousands marks, compass points and codes for a missing value."""

import re
import unicodedata
from collections.abc import Collection
from contextlib import suppress

import numpy as np
import pandas as pd

from vocsense_analysis.tables.sheet import Sheet, no_value_words
from vocsense_core.units import QUANTITIES

_FORMS = {  # by decimal mark
    mark: re.compile(
        rf"[-+]?((\d+|[1-9]\d{{0,2}}([{group} ']\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?"
    )
    for mark, group in {".": ",", ",": "."}.items()
}
_POINTS = "N NNE NE ENE E ESE SE SSE S SSW SW WSW W WNW NW NNW"
_COMPASS = {point: str(22.5 * i) for i, point in enumerate(_POINTS.split())}
_MISSING_CODES = (-99, -99.9, -200, -999, -999.9, -999.99, -9999, -9999.9, -99999)


def read_numbers(
    sheet: Sheet, columns: list[str], required: Collection[str] = ()
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """`columns` as a frame of numbers, and a frame of those among them that hold text."""
    words = {name: _words(sheet, name) for name in columns if sheet.cells[name].dtype == object}
    marks = {name: _marks_shown(found) for name, (_, found) in words.items()}
    numbers, text = {}, {}
    for name in columns:
        cells = sheet.cells[name]
        if name in words:
            codes, found = words[name]
            numeric = np.array(
                [any(form.fullmatch(word) for form in _FORMS.values()) for word in found], bool
            )
            is_text = len(found) and numeric[codes[codes >= 0]].mean() < 0.5
            if is_text and name not in QUANTITIES and name not in required:
                text[name] = cells
                continue
            shown = marks[name] or set().union(*marks.values())
            mark = sheet.options.decimal or (shown.pop() if len(shown) == 1 else None)
            cells = pd.Series(_convert(sheet, name, codes, found, mark), cells.index)
        if np.isinf(cells).any():
            raise sheet.refuse(f"{name} is infinite", np.isinf(cells).idxmax())
        numbers[name] = cells
    return pd.DataFrame(numbers, sheet.cells.index), pd.DataFrame(text, sheet.cells.index)


def drop_missing_codes(sheet: Sheet, numbers: pd.DataFrame) -> pd.DataFrame:
    """Empty the cells that hold a code such as -999, where it lies far below the column's other values."""
    given = []
    for word in sheet.options.missing:
        with suppress(ValueError):
            given.append(float(word.replace(",", ".")))
    found: dict[float, list[str]] = {}
    for name in numbers:
        if given:
            numbers[name] = numbers[name].mask(numbers[name].isin(given))
        while (code := numbers[name].min()) in _MISSING_CODES:
            rest = numbers[name].mask(numbers[name] == code)
            if rest.mask(rest.isin(_MISSING_CODES)).min() < code / 2:
                break
            numbers[name] = rest
            found.setdefault(code, []).append(name)
    for code, names in found.items():
        sheet.note(f"{code:g} is taken as missing in {', '.join(names)}")
    return numbers


def _words(sheet: Sheet, name: str) -> tuple[np.ndarray, list[str]]:
    """The column's distinct spellings, and for each row the index of its own, or -1."""
    cells = sheet.cells[name]
    codes, found = pd.factorize(cells.mask(cells.isin(no_value_words(sheet.options))))
    words = [unicodedata.normalize("NFKC", word).replace("−", "-") for word in found]
    if name == "wind_direction":
        words = [_COMPASS.get(word.upper(), word) for word in words]
    return codes, words


def _marks_shown(words: list[str]) -> set[str]:
    """The decimal marks that are the only way to read some word."""
    readings = {tuple(mark for mark, form in _FORMS.items() if form.fullmatch(word)) for word in words}
    return {marks[0] for marks in readings if len(marks) == 1}


def _convert(sheet: Sheet, name: str, codes: np.ndarray, words: list[str], mark: str | None) -> np.ndarray:
    values = np.full(len(words) + 1, np.nan)
    for code, word in enumerate(words):
        readings = {
            float(re.sub(r"[^\deE+\-" + m + "]", "", word).replace(",", "."))
            for m in mark or _FORMS
            if _FORMS[m].fullmatch(word)
        }
        if len(readings) != 1:
            cause = (
                f"could be {min(readings):g} or {max(readings):g}: give the decimal mark with --decimal"
                if readings
                else "is not a number (see --missing)"
            )
            raise sheet.refuse(
                f"{word[:40]!r} in {name} {cause}", sheet.cells.index[np.argmax(codes == code)]
            )
        values[code] = readings.pop()
    return values[codes]
