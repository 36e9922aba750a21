"""The work of `calibrator train`: trains and writes a model for each box and target."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import click
import pandas as pd

from vocsense_analysis.tables import Table, column_name, write_table
from vocsense_analysis.tables.hourly import times_ms
from vocsense_core.capture import read_capture
from vocsense_core.commands import note, progress_bar, working
from vocsense_core.errors import VocsenseError
from vocsense_core.files import write_whole
from vocsense_core.models import model_id
from vocsense_core.times import parse_period, parse_zone
from vocsense_training.calibration import colocation
from vocsense_training.calibration.data import columns
from vocsense_training.calibration.loader import TableLoader
from vocsense_training.calibration.methods.trained import MODEL, WITHOUT_SIGNAL, Trained
from vocsense_training.calibration.reports import standards
from vocsense_training.calibration.reports.summary import card_text, gate_text, unstated_text


@dataclass(frozen=True)
class Request:
    sensors: tuple[Path, ...]
    targets: tuple[str, ...]
    method: str
    inputs: tuple[str, ...] = ()
    interval_s: float | None = None
    start: str | None = None
    end: str | None = None


def train_capture(folder: Path, method: str, output: Path, report: Path | None) -> None:
    from vocsense_training.calibration import windows  # scikit-learn is slow to import

    with progress_bar() as bar:
        task = bar.add_task("Training", total=windows.FITS + bool(report))
        result = windows.train_windows(*read_capture(folder), method, lambda: bar.advance(task))
        _write(result, folder.resolve().name, output, report)
    click.echo(card_text(result.card, model_id(result.data)))


def train_tables(request: Request, loader: TableLoader, output: Path, report: Path | None) -> None:
    """In a fleet, a box that cannot be trained is reported and the others go on."""
    with working("Reading"):
        boxes = _boxes(request, loader)
    jobs = [(box, target) for target in dict.fromkeys(map(column_name, request.targets)) for box in boxes]
    many = len(jobs) > 1 or output.is_dir()
    stems = _file_stems(jobs)
    for folder in filter(None, [output, report] if many else []):
        if folder.suffix in (".onnx", ".html") or folder.is_file():
            raise VocsenseError(f"This trains {len(jobs)} models, so {folder} must name a folder.")
    results: dict[tuple[str, str], Trained] = {}
    refusals = []
    with progress_bar() as bar:
        task = bar.add_task("Training", total=len(jobs) * (colocation.FITS + bool(report)))
        for (box, target), stem in zip(jobs, stems, strict=True):
            try:
                truth = loader.truth(target, box)
                result = results[box, target] = colocation.train_colocation(
                    _in_period(loader.without_reference(truth, boxes[box]), request, loader.table.zone),
                    truth,
                    target,
                    request.method,
                    inputs=[column_name(name) for name in request.inputs],
                    interval_s=request.interval_s,
                    advance=lambda: bar.advance(task),
                )
            except VocsenseError as error:
                if not many:
                    raise
                refusals.append(f"{box} {target}: {error}")
                continue
            if many:
                for folder in filter(None, [output, report]):
                    folder.mkdir(exist_ok=True)
                _write(result, box, output / f"{stem}.onnx", report and report / f"{stem}.html")
            else:
                _write(result, box, output, report)
            bar.advance(task, bool(report))
    if not many:
        click.echo(card_text(result.card, model_id(result.data)))
    elif results:
        _summarise(results, dict(zip(jobs, stems, strict=True)), output)
    note(*refusals)
    if refusals:
        raise VocsenseError(f"{len(refusals)} of {len(jobs)} models could not be trained.")


def _write(result: Trained, box: str, output: Path, report: Path | None) -> None:
    write_whole(output, result.data)
    if report:
        from vocsense_training.calibration.reports.html_report import build_report

        build_report(result, box).write(report)


def _boxes(request: Request, loader: TableLoader) -> dict[str, Table]:
    """Tables by box: a station's name, or else its file's."""
    boxes: dict[str, Table] = {}
    for path in dict.fromkeys(request.sensors):
        shared = loader.reference is not None and path.resolve() == loader.reference.resolve()
        for station, table in columns.stations(loader.sensor(path)).items():
            name = station or path.name.removesuffix(".gz").rpartition(".")[0] or path.name
            if name in boxes:
                raise VocsenseError(f"Two sensor tables are both of the box {name}: join or rename them.")
            if not (shared and station == loader.reference_station):
                boxes[name] = table
    if not boxes:
        raise VocsenseError("The sensor table has no station besides the reference's.")
    return boxes


def _file_stems(jobs: list[tuple[str, str]]) -> list[str]:
    stems = [re.sub(r"[^\w-]+", "_", f"{box}-{target}")[:150] for box, target in jobs]
    folded = [stem.casefold() for stem in stems]
    return [f"{stem}-{i + 1}" if folded.count(folded[i]) > 1 else stem for i, stem in enumerate(stems)]


def _in_period(table: Table, request: Request, zone: str | None) -> Table:
    """A time without an offset is in the zone that was given, or else at the table's own offset."""
    if not (request.start or request.end):
        return table
    start_ms, end_ms = parse_period(request.start, request.end, parse_zone(zone) if zone else table.zone)
    time_ms = times_ms(table.frame)
    kept = (time_ms >= start_ms) & (time_ms < end_ms)
    if not kept.any():
        raise VocsenseError("The sensor has no rows between --from and --to.")
    return replace(table, frame=table.frame[kept], text=table.text[kept])


def _summarise(
    results: dict[tuple[str, str], Trained], stems: dict[tuple[str, str], str], folder: Path
) -> None:
    rows = []
    for (box, target), result in results.items():
        card, file = result.card, f"{stems[box, target]}.onnx"
        errors = {f"{name} RMSE": score.rmse for name, score in card.scores.items() if name != WITHOUT_SIGNAL}
        rows.append(
            {"box": box, "target": target, "unit": card.unit, "file": file, "id": model_id(result.data)}
            | {"gate": "passed" if card.passed else "failed", "R²": card.scores[MODEL].r2, **errors}
            | {"findings": " ".join(card.findings)}
        )
        click.echo("\n  - ".join([f"{folder / file}: {gate_text(card)}", *card.findings]))
    write_table(pd.DataFrame(rows), folder / "fleet.csv")
    for target in dict.fromkeys(target for _, target in results):
        validations = [(r.samples, r.validation.once()) for (_, name), r in results.items() if name == target]
        later = pd.concat(
            [pd.Series(t.values[MODEL], s.times_s[t.rows]) for s, t in validations], axis=1
        ).dropna()
        if min(later.shape) > 1:
            sd, cv = standards.precision(later.to_numpy())
            click.echo(
                f"{target} between the {len(validations)} boxes, on later data: SD {sd:.3g}, CV {cv:.1f} %."
            )
    for text in dict.fromkeys(filter(None, (unstated_text(result.card) for result in results.values()))):
        click.echo(text)
