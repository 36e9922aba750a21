"""The paths in a box's folder."""

from pathlib import Path

import click

from vocsense_core.commands import FOLDER

DEFAULT = Path("/var/lib/vocsense")


class BoxFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "box.toml"
        self.state = path / "state.json"
        self.memory = path / "memory.msgpack"
        self.air = path / "air.toml"
        self.outbox = path / "outbox.db"
        self.models = path / "models"
        self.authority = path / "authority.pem"
        self.certificate = path / "certificate.pem"
        self.key = path / "key.pem"
        self.socket = path / "control.sock"
        self.no_box = f"There is no box in {path}: make one with `vocsense edge init`, or give --folder."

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
