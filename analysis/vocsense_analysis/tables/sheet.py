"""From a file to named columns of cells: the separator, the header under any title, and empty rows."""

import csv
import gzip
import io
import re
import unicodedata
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import timedelta, timezone
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from vocsense_analysis.table_options import TableOptions
from vocsense_analysis.tables.names import parse_header
from vocsense_core.errors import VocsenseError
from vocsense_core.readings import quantity_of
from vocsense_core.spelling import twins
from vocsense_core.units import VOC, as_gas, known_unit, like, split_unit

MAX_CHARACTERS = 2**30
MAX_COLUMNS = 2000
_HEAD_LINES = 100
_SEPARATORS = ",;\t|"
_NUMBER_OR_DATE = re.compile(r"[-+]?\d[\d\s.,:/T+Z-]*")
_SPACES = re.compile(r"[^\S\x00-\x1f]+")  # no-break ones too, as in text from a web page
_FOOTER = re.compile(r"(grand )?totals?:?|sum|average|mean|m(in|ax)(imum)?|```", re.IGNORECASE)
_NO_VALUE = "NA N/A n/a na n.a. NaN nan NAN null NULL None - -- --- #N/A #DIV/0! #VALUE! #NUM! #REF! NoData"


@dataclass
class Table:
    frame: pd.DataFrame
    units: dict[str, str]  # the stated ones
    notes: list[str]  # all that the reader left out or took as missing
    text: pd.DataFrame  # columns that do not hold numbers, row for row with `frame`
    utc_offset_s: int = 0  # of the first time, as written
    gas: str = ""  # that `voc` is expressed as, where the file says

    @property
    def zone(self) -> timezone:
        return timezone(timedelta(seconds=self.utc_offset_s))

    def with_units(self, given: Mapping[str, str]) -> Table:
        """Adds the units and gases that the file leaves out. `voc_peak` and the like get the gas of `voc`."""
        gas, units = self.gas or split_unit(given.get(VOC, ""))[1], {}
        for name in {**given, **self.units}:
            unit = self.units.get(name) or split_unit(given[name])[0]
            units[name] = like(as_gas(unit, gas) if quantity_of(name) == VOC else unit, given.get(name, ""))
        return replace(self, units=units, gas=gas)


@dataclass
class Sheet:
    """`cells` is indexed by line number. A column is float64 where that was beyond doubt, and else text."""

    path: Path
    options: TableOptions
    cells: pd.DataFrame
    units: dict[str, str]
    notes: list[str] = field(default_factory=list)

    def refuse(self, cause: str, line: int | None = None) -> VocsenseError:
        return VocsenseError(f"{self.path}{'' if line is None else f', line {line}'}: {cause}.")

    def note(self, text: str) -> None:
        self.notes.append(f"{self.path.name}: {text}.")

    def labels(self, column: str) -> pd.Series:
        """A column that names things, such as stations, in which no cell may be empty."""
        cells = self.cells[column]
        if cells.isna().any():
            raise self.refuse(f"the {column} is empty", cells.isna().idxmax())
        codes, names = pd.factorize(cells)
        # The apostrophe is the writer's guard against spreadsheet formulas.
        clean = [unicodedata.normalize("NFC", re.sub(r"^'(?=[=+@-])", "", name)) for name in names]
        clean = [_SPACES.sub(" ", name) for name in clean]
        for code, name in enumerate(clean):
            if re.search(r"[\x00-\x1f]", name):
                raise self.refuse(
                    f"{name!r} holds a control character", cells.index[np.argmax(codes == code)]
                )
        # Parameters are column names, which have many spellings.
        if column != "parameter" and (pair := twins(clean)):
            raise self.refuse(
                f"{pair[0]!r} and {pair[1]!r} look like one {column}: spell it one way",
                cells.index[np.argmax(codes == clean.index(pair[1]))],
            )
        return pd.Series(np.array(clean, object)[codes], cells.index, dtype=str)


def no_value_words(options: TableOptions) -> list[str]:
    return [*_NO_VALUE.split(), *options.missing]


def read_sheet(
    path: Path,
    options: TableOptions,
    is_header: Callable[[list[str]], bool],
    is_text: Callable[[str], bool],
    wanted: str,
) -> Sheet:
    """`is_header` knows the header by its names, and `wanted` says what those are, for the refusal."""
    text = _read_text(path, options)
    head = list(islice(io.StringIO(text[: 2**20]), _HEAD_LINES))
    separator, top = _find_header(path, head, options, is_header, wanted)
    rows = list(_rows(head[top:], separator))
    columns = [parse_header(cell, options.rename) for cell in rows[0]]
    sheet = Sheet(path, options, pd.DataFrame(), {name: unit for name, unit in columns if unit})
    names = [name for name, _ in columns]
    width = max(map(len, rows))
    if width > MAX_COLUMNS:
        raise sheet.refuse(f"it has {width} columns, and the limit is {MAX_COLUMNS}")
    skip = top + 1
    if len(rows) > 1 and _is_units_row(rows[1]):
        skip += 1
        for name, cell in zip(names, rows[1], strict=False):
            if name and not is_text(name) and (unit := cell.strip("()[] -")):
                sheet.units.setdefault(name, known_unit(unit) or unit)
    _check_whole(sheet, text, separator)

    as_text = [i for i, name in enumerate(names) if is_text(name)]
    # Only beside a separating comma is a point surely a decimal point.
    quick = separator == "," and options.decimal != "," and not re.search(r'"[^"\n,]*\d,\d+"', text[: 2**20])
    cells = _parse(sheet, text, separator, skip, width, as_text if quick else list(range(width)))
    repeated = cells[as_text[0]] == rows[0][as_text[0]].strip()  # files joined end to end repeat the header
    cells = _without_footer(sheet, cells[~repeated].dropna(how="all"))
    if cells.empty:
        raise sheet.refuse("it has a header and no rows")
    sheet.cells = _named(sheet, cells, names)
    return sheet


def _read_text(path: Path, options: TableOptions) -> str:
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".zip"):
        raise VocsenseError(f"{path} is not a text table: save or unpack it as CSV.")
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding=options.encoding) as file:
            text: str = file.read(MAX_CHARACTERS + 1)
    except UnicodeError as error:
        raise VocsenseError(
            f"{path} is not {options.encoding.removesuffix('-sig').upper()} text: save it as CSV UTF-8, "
            "or name its encoding, as --encoding cp1252."
        ) from error
    except LookupError as error:
        raise VocsenseError(f"{options.encoding!r} is not a known text encoding.") from error
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise VocsenseError(f"{path} is cut short, or is not a gzip file.") from error
    if len(text) > MAX_CHARACTERS:
        raise VocsenseError(f"{path} holds over 1 GiB of text: split it.")
    if not text or text.isspace():
        raise VocsenseError(f"{path} is empty.")
    if (nul := text.find("\0")) >= 0:  # pandas would end the cell there
        line = text.count("\n", 0, nul) + 1
        raise VocsenseError(
            f"{path}, line {line}: a NUL byte, so the file is damaged or is not a text table."
        )
    return text


def _rows(lines: list[str], separator: str) -> Iterator[list[str]]:
    # Line by line, so that a stray quote in a title cannot swallow the header.
    for line in lines:
        yield next(
            csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True), []
        )


def _find_header(
    path: Path, head: list[str], options: TableOptions, is_header: Callable[[list[str]], bool], wanted: str
) -> tuple[str, int]:
    candidates = [
        (cells, separator, line)
        for separator in _SEPARATORS
        for line, row in enumerate(_rows(head, separator))
        if (cells := [cell.strip() for cell in row if cell.strip()])
        and not any(map(_NUMBER_OR_DATE.fullmatch, cells))
    ]
    candidates.sort(key=lambda candidate: -len(candidate[0]))
    for cells, separator, line in candidates:
        if len(cells) > 1 and is_header([parse_header(cell, options.rename)[0] for cell in cells]):
            return separator, line
    found = f"; its columns seem to be {', '.join(candidates[0][0])[:200]!r}" if candidates else ""
    raise VocsenseError(f"{path} has no header that names {wanted}{found} (see --rename).")


def _is_units_row(row: list[str]) -> bool:
    cells = [cell.strip("()[] ") for cell in row]
    return any(map(known_unit, cells)) and not any(map(_NUMBER_OR_DATE.fullmatch, cells))


def _check_whole(sheet: Sheet, text: str, separator: str) -> None:
    if not text.endswith("\n"):
        before, last = [[], *_rows(text[-(2**17) :].split("\n")[-2:], separator)][-2:]
        if len(last) < len(before) and any(cell.strip() for cell in last):
            raise sheet.refuse("the last row is unfinished, so the file is cut short", text.count("\n") + 1)


def _parse(
    sheet: Sheet, text: str, separator: str, skip: int, width: int, as_text: list[int]
) -> pd.DataFrame:
    start = 0
    for _ in range(skip):
        start = text.find("\n", start) + 1 or len(text)
    no_value = ["", *no_value_words(sheet.options)]
    try:
        cells = pd.read_csv(
            io.BytesIO(text[start:].encode()),
            sep=separator,
            names=range(width),
            dtype=dict.fromkeys(as_text, object),
            keep_default_na=False,
            na_values={i: [""] if i in as_text else no_value for i in range(width)},
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=False,
        )
    except pd.errors.ParserError as error:
        if line := re.search(r"in line (\d+)", str(error)):
            raise sheet.refuse("the row has more cells than the header", skip + int(line[1])) from error
        raise sheet.refuse("a quote is opened and never closed") from error
    cells.index = pd.RangeIndex(skip + 1, skip + 1 + len(cells))
    for i in cells:
        if cells[i].dtype.kind in "iuf":
            cells[i] = cells[i].astype(np.float64)
        else:
            codes, words = pd.factorize(cells[i])
            stripped = np.array([*(str(word).strip() or None for word in words), None], object)
            cells[i] = pd.Series(stripped[codes], cells.index, dtype=object)
    return cells


def _without_footer(sheet: Sheet, cells: pd.DataFrame) -> pd.DataFrame:
    while len(cells):
        last = cells.iloc[-1].dropna()
        word = str(last.iloc[0])
        if not _FOOTER.fullmatch(word) or (cells[last.index[0]] == word).sum() > 1:
            break
        sheet.note(f"line {cells.index[-1]}, which starts with {word!r}, is left out")
        cells = cells.iloc[:-1]
    return cells


def _named(sheet: Sheet, cells: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    beyond = cells.iloc[:, len(names) :].notna().any(axis=1)
    if beyond.any():
        raise sheet.refuse("the row has more cells than the header", beyond.idxmax())
    kept = {}
    for i, name in enumerate(names):
        if name in kept:
            raise sheet.refuse(
                f"columns {names.index(name) + 1} and {i + 1} both stand for {name} (see --rename)"
            )
        if name:
            kept[name] = cells[i]
        elif cells[i].notna().any():
            sheet.note(f"column {i + 1} has no name, and is left out")
    return pd.DataFrame(kept)
