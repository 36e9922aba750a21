"""Messages between a box and the gateway.

A records message is a fixed header and a MessagePack array of records with consecutive sequence numbers.
The header stands alone so that a body which cannot be decoded can still be set aside and acknowledged.
"""

import struct
import zlib
from collections.abc import Sequence
from typing import Literal, NamedTuple

import msgspec

from vocsense_core.errors import VocsenseError
from vocsense_core.records import Record

VERSION = 1
MAX_RECORDS = 500
MAX_MESSAGE_BYTES = 256 * 1024
MAX_BODY_BYTES = 1024 * 1024  # once decompressed
MAX_MODEL_BYTES = 8 * 1024 * 1024

_HEADER = struct.Struct(">BBqIH")  # the same in every version
_PLAIN, _ZLIB = 0, 1

_encoder = msgspec.msgpack.Encoder()
_record: msgspec.msgpack.Decoder[Record] = msgspec.msgpack.Decoder(Record)
_records = msgspec.msgpack.Decoder(list[Record])
_raw_records = msgspec.msgpack.Decoder(list[msgspec.Raw])


class WireError(VocsenseError):
    """A message that breaks the contract."""


class Header(NamedTuple):
    version: int
    encoding: int
    stream: int  # 63 random bits, new at each start of the box's daemon
    first: int  # sequence number of the first record, from 0
    length: int  # records


class Damaged(NamedTuple):
    """A placeholder for one record that cannot be decoded."""

    data: bytes
    reason: str


def encode_record(record: Record) -> bytes:
    return _encoder.encode(record)


def decode_record(data: bytes) -> Record | Damaged:
    try:
        return _record.decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        return Damaged(data, str(error))


def encode_message(stream: int, first: int, records: Sequence[bytes], *, compress: bool = False) -> bytes:
    """`records` are already encoded, as an outbox holds them."""
    body = _encoder.encode([msgspec.Raw(record) for record in records])
    header = _HEADER.pack(VERSION, _ZLIB if compress else _PLAIN, stream, first, len(records))
    return header + (zlib.compress(body) if compress else body)


def decode_header(message: bytes) -> Header:
    if len(message) < _HEADER.size:
        raise WireError(f"The message has {len(message)} bytes, fewer than a header's {_HEADER.size}.")
    return Header._make(_HEADER.unpack_from(message))


def record_count(message: bytes) -> int:
    """As its header says, without a check."""
    return int.from_bytes(message[_HEADER.size - 2 : _HEADER.size]) or 1


def decode_body(header: Header, message: bytes) -> Sequence[Record | Damaged]:
    """The message's records in order, with `Damaged` for any that cannot be decoded."""
    if header.version != VERSION:
        raise WireError(f"The message has format {header.version}, and this release reads format {VERSION}.")
    if len(message) > MAX_MESSAGE_BYTES or header.length > MAX_RECORDS:
        raise WireError(
            f"The message is over the limit of {MAX_MESSAGE_BYTES} bytes or {MAX_RECORDS} records."
        )
    body = message[_HEADER.size :]
    if header.encoding != _PLAIN:
        body = _decompress(header, body)
    records = decode_records(body)
    if len(records) != header.length:
        raise WireError(f"The header names {header.length} records and the body holds {len(records)}.")
    return records


def decode_records(body: bytes) -> Sequence[Record | Damaged]:
    try:
        try:
            return _records.decode(body)
        except msgspec.ValidationError, UnicodeDecodeError:
            return [decode_record(bytes(raw)) for raw in _raw_records.decode(body)]
    except (msgspec.DecodeError, RecursionError) as error:
        raise WireError(f"The body is not an array of records: {error}.") from error


def _decompress(header: Header, body: bytes) -> bytes:
    if header.encoding != _ZLIB:
        raise WireError(f"The message has the unknown encoding {header.encoding}.")
    inflater = zlib.decompressobj()
    try:
        body = inflater.decompress(body, MAX_BODY_BYTES)
    except zlib.error as error:
        raise WireError(f"The body cannot be decompressed: {error}.") from error
    if not inflater.eof:
        raise WireError(f"The body is cut short, or is over {MAX_BODY_BYTES} bytes once decompressed.")
    return body


class Ack(msgspec.Struct, frozen=True, array_like=True):
    """The gateway has committed these records. Never cumulative, never retained."""

    version: int
    epoch: int  # changes when the store is new or restored; the box then resends all that it holds
    ranges: list[tuple[int, int, int]]  # stream, first, length
    unknown_layouts: list[int] = []  # the box appends these layouts to its outbox again


class Command(msgspec.Struct, frozen=True, array_like=True):
    """Repeated until the box answers with a `CommandResult`, so a box carries out each id once."""

    version: int
    id: str
    kind: Literal["install", "rollback", "certificate"]
    quantity: str = ""
    payload: bytes = b""  # the model file, or the renewed certificate in PEM
    size: int = 0
    sha256: str = ""
    force: bool = False


encode_reply = _encoder.encode
decode_ack = msgspec.msgpack.Decoder(Ack).decode
decode_command = msgspec.msgpack.Decoder(Command).decode
