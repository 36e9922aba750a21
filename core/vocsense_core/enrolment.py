"""The one file that `gateway enroll` writes and `edge init` makes a box of. It is JSON, and holds a key."""

from pathlib import Path

import msgspec

from vocsense_core.errors import VocsenseError
from vocsense_core.files import read_text, write_whole
from vocsense_core.formats import check_format
from vocsense_core.topics import check_box_name

FORMAT = 1


class Enrolment(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    box: str
    host: str
    port: int
    # PEM; all empty for a site on loopback, which has no TLS.
    authority: str = ""
    certificate: str = ""
    key: str = ""

    def __repr__(self) -> str:
        return f"Enrolment({self.box!r})"  # the key stays out of logs

    def write(self, path: Path) -> None:
        write_whole(path, msgspec.json.format(msgspec.json.encode(self)) + b"\n", secret=True)


def read_enrolment(path: Path) -> Enrolment:
    try:
        enrolment = msgspec.json.decode(read_text(path), type=Enrolment)
    except msgspec.DecodeError as error:
        raise VocsenseError(f"{path} is damaged, or is not a file from `vocsense gateway enroll`.") from error
    check_format(enrolment.format, FORMAT, path)
    check_box_name(enrolment.box)
    return enrolment
