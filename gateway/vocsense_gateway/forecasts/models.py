"""The forecaster in force for each quantity. It is in the store, so a standby gateway has it too."""

from contextlib import suppress
from pathlib import Path

from sqlalchemy import select

from vocsense_analysis.forecast.runtime import Forecaster
from vocsense_core.errors import VocsenseError
from vocsense_core.files import write_whole
from vocsense_core.units import conversion, like
from vocsense_gateway.site import Site
from vocsense_gateway.store import tables
from vocsense_gateway.store.database import LeaseLost, StoreUnavailable
from vocsense_gateway.store.store import Store

FOLDER = "models"
_LARGEST_BYTES = 256 * 2**20


def deployed_ids(store: Store) -> dict[str, str]:
    with store.read() as connection:
        return dict(connection.execute(select(tables.models.c.quantity, tables.models.c.id)).all())


def read_checked(site: Site, store: Store, path: Path) -> tuple[Forecaster, bytes]:
    """A model file that this site can use, or else the reason why not."""
    if path.stat().st_size > _LARGEST_BYTES:
        raise VocsenseError(f"{path.name} is over the limit of {_LARGEST_BYTES >> 20} MiB for a model.")
    data = path.read_bytes()
    model = Forecaster(data, path.name)
    model.check_deployable()
    wanted, units = site.settings.forecast.quantities, store.units.all()
    if wanted is not None and model.quantity not in wanted:
        raise VocsenseError(
            f"{path.name} forecasts {model.quantity}, which is not among the quantities under [forecast] in "
            "gateway.toml."
        )
    for quantity in model.units.keys() & units.keys():
        try:
            conversion(quantity, units[quantity], model.units[quantity])
        except VocsenseError as error:
            raise VocsenseError(f"{path.name} does not fit this site's units: {error}") from error
    return model, data


def deployment_notes(store: Store, model: Forecaster) -> list[str]:
    """What the user should know of a model that fits this site."""
    units = store.units.all()
    notes = [
        f"{quantity} is converted from the site's {units[quantity]} to the model's {unit}."
        for quantity, unit in model.units.items()
        if quantity in units and like(unit, units[quantity]) != like(units[quantity], unit)
    ]
    if model.quantity not in units:
        notes.append(
            f"This site has no {model.quantity} yet, so there is no forecast until a box reports it."
        )
    elif absent := [quantity for quantity in model.units if quantity not in units]:
        notes.append(f"The model also reads {', '.join(absent)}, which this site lacks: it may do less well.")
    return notes + ["This model was trained on simulated data."] * model.card.simulated


def deploy(site: Site, store: Store, model: Forecaster, data: bytes, who: str) -> Path:
    """Put a checked model in force. Returns the copy that is kept, by which to go back to it later."""
    copy = site.folder / FOLDER / "deployed" / f"{model.id}.onnx"
    copy.parent.mkdir(parents=True, exist_ok=True)
    write_whole(copy, data)
    with store.write() as connection:
        former = deployed_ids(store).get(model.quantity)
        if former != model.id:
            store.upsert(
                connection, tables.models, [{"quantity": model.quantity, "id": model.id, "data": data}]
            )
            detail = f"{model.name} ({model.method} {model.id}) in place of {former or 'persistence'}"
            store.audit.add(who, "deploy forecaster", model.quantity, detail)
    return copy


def withdraw(store: Store, quantity: str, who: str) -> None:
    with store.write() as connection:
        former = deployed_ids(store).get(quantity)
        if former is None:
            raise VocsenseError(f"No forecaster of {quantity} is deployed.")
        connection.execute(tables.models.delete().where(tables.models.c.quantity == quantity))
        store.audit.add(who, "withdraw forecaster", quantity, f"persistence in place of {former}")


class Models:
    """Deploys the files that are dropped into the site's folder, and keeps the models in force loaded."""

    def __init__(self, site: Site, store: Store) -> None:
        self._site, self._store = site, store
        self._refused: dict[tuple[Path, int, int], str] = {}
        self._loaded: dict[str, Forecaster] = {}

    def deploy_dropped(self) -> list[str]:
        """Returns why each file left in the folder was refused. It is tried again when it changes."""
        refused, dropped = {}, []
        for path in (self._site.folder / FOLDER).glob("[!.]*.[oO][nN][nN][xX]"):
            with suppress(FileNotFoundError):
                status = path.stat()
                dropped.append((path, status.st_ctime_ns, status.st_size))
        for file in sorted(dropped, key=lambda file: file[1]):
            path = file[0]
            if file in self._refused:
                refused[file] = self._refused[file]
                continue
            try:
                model, data = read_checked(self._site, self._store, path)
                deploy(self._site, self._store, model, data, f"{FOLDER} folder")
                path.unlink()
            except LeaseLost, StoreUnavailable:
                raise
            except VocsenseError as error:
                refused[file] = f"A model in the site's folder was refused. {error}"
            except OSError as error:
                refused[file] = (
                    f"{path.name} cannot be read, or moved to {FOLDER}/deployed: {error.strerror}."
                )
        self._refused = refused
        return list(refused.values())

    def load(self, quantity: str, model_id: str) -> Forecaster:
        if quantity not in self._loaded or self._loaded[quantity].id != model_id:
            with self._store.read() as connection:
                data = connection.scalar(
                    select(tables.models.c.data).where(tables.models.c.quantity == quantity)
                )
            self._loaded[quantity] = Forecaster(data or b"", f"The model {model_id}")
        return self._loaded[quantity]
