"""The folder that holds all of one box."""

from dataclasses import dataclass
from pathlib import Path

import click

from vocsense_core.commands import FOLDER

DEFAULT = Path("/var/lib/vocsense")


@dataclass(frozen=True)
class BoxFolder:
    path: Path

    @property
    def config(self) -> Path:
        return self.path / "box.toml"

    @property
    def state(self) -> Path:
        return self.path / "state.json"

    @property
    def memory(self) -> Path:
        return self.path / "memory.msgpack"

    @property
    def air(self) -> Path:
        return self.path / "air.toml"

    @property
    def outbox(self) -> Path:
        return self.path / "outbox.db"

    @property
    def models(self) -> Path:
        return self.path / "models"

    @property
    def authority(self) -> Path:
        return self.path / "authority.pem"

    @property
    def certificate(self) -> Path:
        return self.path / "certificate.pem"

    @property
    def key(self) -> Path:
        return self.path / "key.pem"

    @property
    def socket(self) -> Path:
        return self.path / "control.sock"

    @property
    def missing_message(self) -> str:
        return f"There is no box in {self.path}: make one with `vocsense edge init`, or give --folder."

    def model(self, model_id: str) -> Path:
        return self.models / f"{model_id}.onnx"


folder_option = click.option(
    "--folder",
    type=FOLDER,
    default=DEFAULT,
    envvar="VOCSENSE_BOX",
    show_default=True,
    show_envvar=True,
    callback=lambda _, __, path: BoxFolder(path),
    help="The box's folder.",
)
