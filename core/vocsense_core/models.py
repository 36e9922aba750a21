"""Model files: one ONNX graph, with a JSON card in its metadata and no pickle."""

import hashlib
import os
from typing import Any

import msgspec
from numpy.typing import NDArray

from vocsense_core.errors import VocsenseError
from vocsense_core.formats import check_format

FORMAT = 1
CARD_KEY = "vocsense"
# One more metadata entry, as protobuf writes it: the key `sha256`, then a value of 64 bytes.
_SEAL = b"\x72\x4a\x0a\x06sha256\x12\x40"
_SEALED_BYTES = len(_SEAL) + 64


class Card(msgspec.Struct, frozen=True, kw_only=True):
    """The metadata of every model. Field names, here and in subclasses and their parts, are the format."""

    format: int = FORMAT
    kind: str


def model_id(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:12]


def sealed(data: bytes) -> bytes:
    """The model with its checksum appended, because onnxruntime does not notice a changed weight."""
    return data + _SEAL + hashlib.sha256(data).hexdigest().encode()


class Model[C: Card]:
    """A loaded model of one `kind`. `name` is how errors refer to it."""

    def __init__(self, data: bytes, name: str, kind: str, card_type: type[C]) -> None:
        self.id = model_id(data)
        changed = VocsenseError(f"{name} is damaged, or was changed after training: copy it again.")
        intact = data == sealed(data[:-_SEALED_BYTES])
        if not intact and data[-_SEALED_BYTES:].startswith(_SEAL):
            raise changed
        # One with no checksum is opened only to tell the user what it is instead.
        self._session, metadata = _open_session(data, name)
        self.card = _read_card(metadata, name, kind, card_type)
        if not intact:
            raise changed

    def run(self, inputs: dict[str, NDArray[Any]], outputs: list[str] | None = None) -> list[NDArray[Any]]:
        return self._session.run(outputs, inputs)


def _open_session(data: bytes, name: str) -> tuple[Any, dict[str, str]]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read at import
    import onnxruntime

    options = onnxruntime.SessionOptions()
    # Idle worker threads spin by default, which takes whole cores from a Pi.
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.inter_op.allow_spinning", "0")
    options.enable_cpu_mem_arena = False  # the arena never gives memory back
    options.log_severity_level = 4
    try:
        # Its fallback would print a banner to standard output, and try the same provider again.
        session = onnxruntime.InferenceSession(data, options, ["CPUExecutionProvider"], enable_fallback=False)
        return session, session.get_modelmeta().custom_metadata_map
    except Exception as error:  # onnxruntime's errors have no narrower common base
        raise VocsenseError(f"{name} is not an ONNX model, or is damaged or cut short.") from error


def _read_card[C: Card](metadata: dict[str, str], name: str, kind: str, card_type: type[C]) -> C:
    if CARD_KEY not in metadata:
        raise VocsenseError(f"{name} is an ONNX model, but vocsense did not train it.")
    try:
        head = msgspec.json.decode(metadata[CARD_KEY], type=Card)
        check_format(head.format, FORMAT, name)
        if head.kind != kind:
            raise VocsenseError(f"{name} is a {head.kind}, not a {kind}.")
        return msgspec.json.decode(metadata[CARD_KEY], type=card_type)
    except msgspec.DecodeError as error:
        raise VocsenseError(f"{name} has damaged metadata: {error}.") from error
