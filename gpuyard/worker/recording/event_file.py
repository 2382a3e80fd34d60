"""Read the scalars of a TensorBoard event file as it grows, with the standard library alone.

The file is a series of records: a length, its checksum, an `Event` message in Protocol Buffers, and its checksum. The
field numbers below are those of TensorFlow's event.proto, summary.proto and tensor.proto.
"""

import os
import struct
from collections.abc import Iterator
from typing import NamedTuple

from gpuyard.worker.job_files import open_job_file

_MAX_RECORD_BYTES = 16 * 1024 * 1024  # a larger one is a graph, an image or a video
_MAX_SUMMED_BYTES = 1024  # Python sums slowly, and a record of scalars is small
_VARINT, _EIGHT_BYTES, _BYTES, _FOUR_BYTES = 0, 1, 2, 5
# By a tensor's type: the format of its raw content, and the field that holds its value otherwise.
_TENSOR_TYPES = {1: ("<f", 5), 2: ("<d", 6), 3: ("<i", 7), 9: ("<q", 10), 14: ("bfloat16", 13), 19: ("<e", 13)}


class Scalars(NamedTuple):
    wall_time: float
    step: int
    values: dict[str, float]


class EventFile:
    def __init__(self, path: str, offset: int = 0) -> None:
        self._path = path
        self._offset = offset
        self._scalar_tags: set[str] = set()  # some writers say what a tag is only the first time

    def read(self, most: int) -> list[Scalars]:
        """The next events that have scalars. A record that is not whole yet is read again next time."""
        found: list[Scalars] = []
        with open_job_file(self._path, buffering=256 * 1024) as file:
            size = os.fstat(file.fileno()).st_size
            self._offset = self._offset if self._offset <= size else 0  # it was begun anew
            file.seek(self._offset)
            while len(found) < most and _is_header(header := file.read(12)):
                length = int.from_bytes(header[:8], "little")
                if (end := self._offset + length + 16) > size:
                    break
                if length <= _MAX_RECORD_BYTES:
                    data, checksum = file.read(length), file.read(4)
                    if length > _MAX_SUMMED_BYTES or _checksum(data) == checksum:
                        found += self._scalars(data)
                    elif not _is_header(file.read(12)):  # a share can show a file's new size before its bytes
                        break
                self._offset = file.seek(end)
        return found

    def _scalars(self, data: bytes) -> list[Scalars]:
        try:
            event = dict(_fields(data))
            summary = (dict(_fields(value)) for number, value in _fields(event.get(5, b"")) if number == 1)
            values = dict(filter(None, map(self._scalar, summary)))
            wall_time = struct.unpack("<d", event.get(1, bytes(8)))[0]
            return [Scalars(wall_time, _signed(event.get(2, b"\0")), values)] if values else []
        except (ValueError, IndexError, struct.error):
            return []

    def _scalar(self, value: dict[int, bytes]) -> tuple[str, float] | None:
        tag = value.get(1, b"").decode(errors="replace")
        if 2 in value:
            return tag, _as_typed(struct.unpack("<f", value[2])[0])
        plugin = dict(_fields(dict(_fields(value.get(9, b""))).get(1, b""))).get(1)
        if plugin == b"scalars":
            self._scalar_tags.add(tag)
        number = _tensor_value(dict(_fields(value[8]))) if 8 in value and tag in self._scalar_tags else None
        return None if number is None else (tag, number)


def _is_header(data: bytes) -> bool:
    return len(data) == 12 and _checksum(data[:8]) == data[8:]


def _tensor_value(tensor: dict[int, bytes]) -> float | None:
    if (kind := _signed(tensor.get(1, b"\0"))) not in _TENSOR_TYPES:
        return None
    layout, number = _TENSOR_TYPES[kind]
    raw = tensor.get(4) or tensor.get(number)
    if not raw:
        return 0.0  # a writer may leave out trailing zeros
    if 4 not in tensor and layout in ("<i", "<q"):
        return _signed(raw)
    if 4 not in tensor and number == 13:
        raw = struct.pack("<H", _signed(raw))
    if layout == "bfloat16":
        layout, raw = "<f", b"\0\0" + raw
    value: float = struct.unpack_from(layout, raw)[0]
    return _as_typed(value) if layout == "<f" else value


def _as_typed(single: float) -> float:
    """The shortest number that gives this 32-bit one, so that 0.1 meets the bound `<= 0.1`."""
    for digits in (6, 7, 8):
        short = float(f"{single:.{digits}g}")
        if abs(short) < 3.4e38 and struct.pack("<f", short) == struct.pack("<f", single):
            return short
    return single


def _fields(message: bytes) -> Iterator[tuple[int, bytes]]:
    position = 0
    while position < len(message):
        key, position = _varint(message, position)
        if key & 7 == _VARINT:
            end = _varint(message, position)[1]
        elif key & 7 == _BYTES:
            length, position = _varint(message, position)
            end = position + length
        elif key & 7 in (_EIGHT_BYTES, _FOUR_BYTES):
            end = position + (8 if key & 7 == _EIGHT_BYTES else 4)
        else:
            raise ValueError("not a field of a message")
        yield key >> 3, message[position:end]
        position = end


def _varint(data: bytes, position: int) -> tuple[int, int]:
    """The number, and the position after it."""
    value = 0
    for shift in range(0, 70, 7):
        value |= (data[position] & 0x7F) << shift
        position += 1
        if data[position - 1] < 0x80:
            return value, position
    raise ValueError("longer than any number")


def _signed(data: bytes) -> int:
    value = _varint(data, 0)[0]
    return value - (1 << 64) if value >> 63 else value


def _crc_table() -> list[int]:
    table = list(range(256))
    for _ in range(8):
        table = [value >> 1 ^ 0x82F63B78 if value & 1 else value >> 1 for value in table]
    return table


_CRC_TABLE = _crc_table()


def _checksum(data: bytes) -> bytes:
    """CRC-32C, rotated and offset as the format asks."""
    crc = 0xFFFFFFFF
    for byte in data:
        crc = _CRC_TABLE[(crc ^ byte) & 0xFF] ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return (((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF).to_bytes(4, "little")
