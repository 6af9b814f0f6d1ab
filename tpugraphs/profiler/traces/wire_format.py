"""Reading protobufs that are too large to parse whole, straight from their wire format.

A parsed message takes many times its size on disk, and each one costs a microsecond to reach from Python. So a large
message is split into its submessages where it lies (`LazyMessage`), and millions of small ones are decoded together
with NumPy (`MessageBatch`). Message types and field numbers come from `data/hlo/schema.py`.

On the wire, a message is a sequence of fields. Each starts with a varint *tag*, `field number << 3 | wire type`, and
the wire type says how the value after it is encoded. See https://protobuf.dev/programming-guides/encoding/.
"""

from collections.abc import Iterator
from mmap import mmap
from typing import Any, NamedTuple

import numpy as np

from tpugraphs._base.errors import InputError
from tpugraphs.data.hlo import schema

_DAMAGED = "the file is cut off or damaged: copy the *.xplane.pb file again, or record a new one"
# Wire types.
_VARINT = 0
_LENGTH_DELIMITED = 2
_FIXED_WIDTHS = {1: 8, 5: 4}  # The bytes of a value, by wire type.
_WIRE_TYPE_MASK = 0b111
_MIN_TAG = 1 << 3  # Field numbers start at 1.
# A varint has seven bits in each byte, the lowest first. The top bit is set if another byte follows.
_VARINT_BITS = 0x7F
_MAX_VARINT_BYTES = 10
_BATCH_BYTES = 1 << 19


class LazyMessage(NamedTuple):
    """A message that has not been parsed: a range of bytes in a buffer.

    Every method raises `InputError` if the bytes are damaged.

    Attributes:
        type_name: The message's type in the schema, such as "XPlane". It is empty for a field of raw bytes.
        data: The buffer, usually a whole mapped file.
        start: The offset of the message's first byte.
        end: The offset after its last byte.
    """

    type_name: str
    data: bytes | mmap
    start: int
    end: int

    @property
    def content(self) -> bytes:
        """A copy of the message's bytes."""
        return self.data[self.start : self.end]

    def parse(self) -> Any:
        """Parse the whole message with protobuf."""
        try:
            return schema.parse(self.type_name, self.content)
        except InputError:
            raise InputError(_DAMAGED) from None

    def parse_before(self, *names: str) -> Any:
        """Parse the small fields at the start of a message. Fields are written in the order of their numbers.

        Args:
            *names: The large fields, of messages or bytes. Parsing stops at the first of them.

        Returns:
            A protobuf message with only the fields before that one.
        """
        stop_tags = [_delimited_field(self.type_name, name)[0] for name in names]
        offset = self.start
        while offset < self.end:
            tag, _, value_end = self._read_field(offset)
            if tag in stop_tags:
                break
            offset = value_end
        return self._replace(end=offset).parse()

    def submessages(self, name: str) -> Iterator["LazyMessage"]:
        """Iterate over the values of a field without parsing them.

        Args:
            name: A field of messages or of bytes, repeated or not.

        Yields:
            Each value, as a range of the same buffer.
        """
        wanted_tag, type_name = _delimited_field(self.type_name, name)
        offset = self.start
        while offset < self.end:
            tag, value_start, offset = self._read_field(offset)
            if tag == wanted_tag:
                yield LazyMessage(type_name, self.data, value_start, offset)

    def batches(self, name: str) -> Iterator["MessageBatch"]:
        """Iterate over the values of a repeated field, many at a time.

        Args:
            name: A field of messages.

        Yields:
            The messages in each half megabyte, in order.
        """
        wanted_tag, type_name = _delimited_field(self.type_name, name)
        data = self.data
        offset = self.start
        while offset < self.end:
            batch_start = offset
            batch_limit = min(offset + _BATCH_BYTES, self.end)
            starts = []
            ends = []
            while offset < batch_limit:
                # Nearly every message has a one-byte tag and a one-byte length. This loop runs millions of times.
                if data[offset] == wanted_tag and offset + 1 < batch_limit and (length := data[offset + 1]) < 128:
                    starts.append(offset + 2)
                    offset += 2 + length
                    ends.append(offset)
                    continue
                tag, value_start, offset = self._read_field(offset)
                if tag == wanted_tag:
                    starts.append(value_start)
                    ends.append(offset)
            if offset > self.end:
                raise InputError(_DAMAGED)
            yield MessageBatch(
                type_name,
                data=np.frombuffer(data[batch_start:offset], np.uint8),
                starts=np.array(starts, np.int64) - batch_start,
                ends=np.array(ends, np.int64) - batch_start,
            )

    def _read_field(self, offset: int) -> tuple[int, int, int]:
        """Return the tag of the field at this offset, and where its value starts and ends."""
        tag, value_start = self._read_varint(offset)
        wire_type = tag & _WIRE_TYPE_MASK
        if wire_type == _LENGTH_DELIMITED:
            length, value_start = self._read_varint(value_start)
        elif wire_type == _VARINT:
            length = self._read_varint(value_start)[1] - value_start
        elif wire_type in _FIXED_WIDTHS:
            length = _FIXED_WIDTHS[wire_type]
        else:
            raise InputError(_DAMAGED)
        if tag < _MIN_TAG or value_start + length > self.end:
            raise InputError(_DAMAGED)
        return tag, value_start, value_start + length

    def _read_varint(self, offset: int) -> tuple[int, int]:
        """Return the varint at this offset, and the offset after it."""
        value = shift = 0
        while offset < self.end and shift < 7 * _MAX_VARINT_BYTES:
            byte = self.data[offset]
            offset += 1
            value |= (byte & _VARINT_BITS) << shift
            if byte <= _VARINT_BITS:
                return value, offset
            shift += 7
        raise InputError(_DAMAGED)


class MessageBatch(NamedTuple):
    """Many small messages of one type, which are decoded together.

    Attributes:
        type_name: Their type in the schema, such as "XEvent".
        data: (bytes,) the uint8 buffer that holds them.
        starts: (messages,) the offset of each one's first byte.
        ends: (messages,) the offset after each one's last byte.
    """

    type_name: str
    data: np.ndarray
    starts: np.ndarray
    ends: np.ndarray

    def decode(self) -> "DecodedFields":
        """Decode the fields of all the messages. Each round reads the next field of every message that has one left.

        Returns:
            A table with a row for each field of each message.

        Raises:
            InputError: If a field is malformed, or overruns its message.
        """
        messages = np.flatnonzero(self.starts < self.ends)
        offsets = self.starts[messages]
        empty = messages[:0]
        rounds = [(empty, empty, empty, empty)]
        while len(messages):
            tags, offsets = _read_varints(self.data, offsets)
            wire_types = tags & _WIRE_TYPE_MASK
            values, payload_starts = _read_varints(self.data, offsets)

            # The payload is what is left of a field after its varints. Its length is -1 for an unknown wire type.
            lengths = np.where(wire_types == _LENGTH_DELIMITED, values, np.where(wire_types == _VARINT, 0, -1))
            for wire_type, width in _FIXED_WIDTHS.items():
                is_fixed = wire_types == wire_type
                payload_starts[is_fixed] = offsets[is_fixed]
                lengths[is_fixed] = width
            bytes_left = self.ends[messages] - payload_starts
            if ((tags < _MIN_TAG) | (lengths < 0) | (lengths > bytes_left)).any():
                raise InputError(_DAMAGED)
            rounds.append((messages, tags, values, payload_starts))

            has_more = lengths < bytes_left
            messages = messages[has_more]
            offsets = (payload_starts + lengths)[has_more]
        columns = [np.concatenate(column) for column in zip(*rounds, strict=True)]
        return DecodedFields(self, *columns)


class DecodedFields(NamedTuple):
    """The fields of a `MessageBatch`, with a row for each field of each message.

    Attributes:
        batch: The messages.
        message: (fields,) the position in the batch of each field's message.
        tag: (fields,) each field's tag.
        value: (fields,) the value of an integer, or the length of a submessage.
        payload_start: (fields,) the offset of a submessage in `batch.data`.
    """

    batch: MessageBatch
    message: np.ndarray
    tag: np.ndarray
    value: np.ndarray
    payload_start: np.ndarray

    def integers(self, name: str) -> np.ndarray:
        """Return an integer field of every message.

        Args:
            name: A field that is encoded as a varint.

        Returns:
            (messages,) int64 values, with 0 where a message omits the field.
        """
        is_wanted = self.tag == (schema.field(self.batch.type_name, name).number << 3 | _VARINT)
        values = np.zeros(len(self.batch.starts), np.int64)
        values[self.message[is_wanted]] = self.value[is_wanted]
        return values

    def submessages(self, name: str) -> tuple[np.ndarray, MessageBatch]:
        """Return the submessages that all the messages have in one field.

        Args:
            name: A field of messages, repeated or not.

        Returns:
            The (submessages,) position in the batch of each one's parent, and the submessages as a batch.
        """
        wanted_tag, type_name = _delimited_field(self.batch.type_name, name)
        is_wanted = self.tag == wanted_tag
        starts = self.payload_start[is_wanted]
        return self.message[is_wanted], MessageBatch(type_name, self.batch.data, starts, starts + self.value[is_wanted])


def _delimited_field(type_name: str, name: str) -> tuple[int, str]:
    """Return the tag of a field of messages or bytes, and the type of its messages ("" for bytes)."""
    field = schema.field(type_name, name)
    return field.number << 3 | _LENGTH_DELIMITED, field.message_type.name if field.message_type else ""


def _read_varints(data: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Read the varint at each offset.

    Returns:
        Their int64 values, and the offset after each.

    Example:
        >>> _read_varints(np.array([5, 172, 2], np.uint8), np.array([0, 1]))
        (array([  5, 300]), array([1, 3]))
    """
    byte = data.take(offsets, mode="clip")
    values = (byte & _VARINT_BITS).astype(np.int64)
    ends = offsets + 1
    unfinished = np.flatnonzero(byte > _VARINT_BITS)
    for shift in range(7, 7 * _MAX_VARINT_BYTES, 7):
        if not len(unfinished):
            break
        next_offsets = ends[unfinished]
        byte = data.take(next_offsets, mode="clip")
        ends[unfinished] = next_offsets + 1
        values[unfinished] |= (byte & _VARINT_BITS).astype(np.int64) << shift
        unfinished = unfinished[byte > _VARINT_BITS]
    return values, ends
