"""Protobufs that are too large to parse whole.

A parsed message takes many times its size, and a microsecond to reach from Python. So a large one is cut into its parts
where it lies, and millions of small ones are read side by side, as columns. The fields are those of `schema`.
"""

from collections.abc import Iterator
from mmap import mmap
from typing import Any, NamedTuple

import numpy as np

from tpugraphs._base.errors import InputError
from tpugraphs.data.hlo import schema

DAMAGED = "the file is cut off or damaged: copy the *.xplane.pb file again, or record a new one"
# The low three bits of a field's tag say how its value is written.
_VARINT, _SIZED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}
_LONGEST_VARINT = 10
_BYTES_A_BATCH = 1 << 19


class Message(NamedTuple):
    """A message that is not parsed yet."""

    kind: str
    data: bytes | mmap
    start: int
    end: int

    @property
    def content(self) -> bytes:
        return self.data[self.start : self.end]

    def parsed(self) -> Any:
        try:
            return schema.parse(self.kind, self.content)
        except InputError:
            raise InputError(DAMAGED) from None

    def before(self, *names: str) -> Any:
        """The fields before the first of these, parsed. Fields are written in the order of their numbers."""
        tags, at = [_sized(self.kind, name)[0] for name in names], self.start
        while at < self.end and (field := self._field(at))[0] not in tags:
            at = field[2]
        return self._replace(end=at).parsed()

    def parts(self, name: str) -> Iterator["Message"]:
        """Each message, or run of bytes, in this field."""
        (wanted, kind), at = _sized(self.kind, name), self.start
        while at < self.end:
            tag, start, at = self._field(at)
            if tag == wanted:
                yield Message(kind, self.data, start, at)

    def batches(self, name: str) -> Iterator["Batch"]:
        """The same, many at a time."""
        (wanted, kind), data, at = _sized(self.kind, name), self.data, self.start
        while at < self.end:
            first, stop, starts, ends = at, min(at + _BYTES_A_BATCH, self.end), [], []
            while at < stop:
                # Nearly all have a tag and a size of one byte each.
                if data[at] == wanted and at + 1 < stop and (size := data[at + 1]) < 128:
                    starts.append(at + 2)
                    ends.append(at := at + 2 + size)
                    continue
                tag, start, at = self._field(at)
                if tag == wanted:
                    starts.append(start)
                    ends.append(at)
            if at > self.end:
                raise InputError(DAMAGED)
            content = np.frombuffer(data[first:at], np.uint8)
            yield Batch(kind, content, np.array(starts, np.int64) - first, np.array(ends, np.int64) - first)

    def _field(self, at: int) -> tuple[int, int, int]:
        """The tag of the field that is here, and where its value starts and ends."""
        tag, start = self._varint(at)
        if (form := tag & 7) == _SIZED:
            size, start = self._varint(start)
        else:
            size = self._varint(start)[1] - start if form == _VARINT else _FIXED_BYTES.get(form, -1)
        if tag < 8 or not start <= start + size <= self.end:
            raise InputError(DAMAGED)
        return tag, start, start + size

    def _varint(self, at: int) -> tuple[int, int]:
        """A number in groups of seven bits, the lowest first, and where it ends."""
        value = shift = 0
        while at < self.end and shift < 7 * _LONGEST_VARINT:
            byte, at = self.data[at], at + 1
            value |= (byte & 127) << shift
            if byte < 128:
                return value, at
            shift += 7
        raise InputError(DAMAGED)


class Batch(NamedTuple):
    """Messages of one kind."""

    kind: str
    data: np.ndarray
    starts: np.ndarray
    ends: np.ndarray

    def read(self) -> "Columns":
        """Each step reads the next field of all the messages that have one more."""
        rows = np.flatnonzero(self.starts < self.ends)
        at, steps = self.starts[rows], [(rows[:0],) * 4]
        while len(rows):
            tags, at = _varints(self.data, at)
            forms = tags & 7
            values, after = _varints(self.data, at)
            sizes = np.where(forms == _SIZED, values, np.where(forms == _VARINT, 0, -1))
            for form, size in _FIXED_BYTES.items():
                after[forms == form], sizes[forms == form] = at[forms == form], size
            room = self.ends[rows] - after
            if ((tags < 8) | (sizes < 0) | (sizes > room)).any():
                raise InputError(DAMAGED)
            steps.append((rows, tags, values, after))
            rows, at = rows[sizes < room], (after + sizes)[sizes < room]
        return Columns(self, *map(np.concatenate, zip(*steps, strict=True)))


class Columns(NamedTuple):
    """An entry for each field of each message of a batch."""

    batch: Batch
    row: np.ndarray
    tag: np.ndarray
    value: np.ndarray  # an integer, or the size of what follows
    after: np.ndarray

    def integers(self, name: str) -> np.ndarray:
        """A field of each message, as int64. It is 0 where it is left out."""
        found = self.tag == schema.field(self.batch.kind, name).number << 3 | _VARINT
        values = np.zeros(len(self.batch.starts), np.int64)
        values[self.row[found]] = self.value[found]
        return values

    def parts(self, name: str) -> tuple[np.ndarray, Batch]:
        """The messages in a field, and the row that each belongs to."""
        wanted, kind = _sized(self.batch.kind, name)
        found = self.tag == wanted
        return self.row[found], Batch(kind, self.batch.data, self.after[found], self.after[found] + self.value[found])


def _sized(kind: str, name: str) -> tuple[int, str]:
    """The tag of a field of messages or bytes, and the kind of those messages."""
    field = schema.field(kind, name)
    return field.number << 3 | _SIZED, field.message_type.name if field.message_type else ""


def _varints(data: np.ndarray, at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The number at each place, and where it ends.

    >>> _varints(np.array([5, 172, 2], np.uint8), np.array([0, 1]))
    (array([  5, 300]), array([1, 3]))
    """
    byte, ends = data.take(at, mode="clip"), at + 1
    values, longer = (byte & 127).astype(np.int64), np.flatnonzero(byte > 127)
    for shift in range(7, 7 * _LONGEST_VARINT, 7):
        if not len(longer):
            break
        places = ends[longer]
        byte, ends[longer] = data.take(places, mode="clip"), places + 1
        values[longer] |= (byte & 127).astype(np.int64) << shift
        longer = longer[byte > 127]
    return values, ends
