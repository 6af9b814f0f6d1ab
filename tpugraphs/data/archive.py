"""Streaming arrays out of an npz archive, which is a zip file of .npy members.

Unlike `numpy.load`, this checks an array's header against the size of the archive before it allocates any memory, can
read an array in blocks, and decompresses with ISA-L, which is several times faster than zlib.
"""

import io
import math
import struct
import tokenize
import warnings
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
from isal import isal_zlib

from tpugraphs._base.errors import InputError

_MAX_ARRAY_BYTES = 64 << 30
# Deflate cannot shrink anything by more than this factor.
_MAX_DEFLATE_RATIO = 1032
# A block of this size stays in the CPU's cache while it is decompressed, checked and hashed.
_BLOCK_BYTES = 1 << 20
_MIN_BLOCK_ROWS = 16
_READ_BYTES = 1 << 16
# A zip member starts with 30 bytes, whose last four are the lengths of the name and the extra field that follow.
_LOCAL_HEADER_BYTES = 30
_ENCRYPTED_FLAG = 1
_RAW_DEFLATE = -15
# What the zip, deflate and .npy parsers raise on a damaged file. NumPy parses a header as a Python literal.
_PARSE_ERRORS: tuple[Any, ...] = (
    isal_zlib.error,
    zipfile.BadZipFile,
    NotImplementedError,
    struct.error,
    ValueError,
    EOFError,
    SyntaxError,
    TypeError,
    tokenize.TokenError,
)


class _MemberReader:
    """A sequential reader of one stored or deflated zip member. `zipfile` offers no way to use ISA-L."""

    def __init__(self, file: BinaryIO, info: zipfile.ZipInfo) -> None:
        header_end = info.header_offset + _LOCAL_HEADER_BYTES
        file.seek(header_end - 4)
        name_length, extra_length = struct.unpack("<HH", file.read(4))
        self.file = file
        self.position = header_end + name_length + extra_length
        self.end = self.position + info.compress_size
        self.crc = 0  # of all that has been read so far
        self.expected_crc = info.CRC
        self.inflater = isal_zlib.decompressobj(_RAW_DEFLATE) if info.compress_type else None

    def read(self, size: int) -> bytes:
        """Return exactly the next `size` uncompressed bytes, or raise `EOFError`."""
        parts = []
        while size > 0:
            if self.inflater is None:
                part = self._read_raw(size)
                is_exhausted = not part
            else:
                compressed = self.inflater.unconsumed_tail or self._read_raw(_READ_BYTES)
                part = self.inflater.decompress(compressed, size)
                is_exhausted = not part and (not compressed or self.inflater.eof)
            if is_exhausted:
                raise EOFError("its data ends early")
            parts.append(part)
            size -= len(part)
        data = b"".join(parts)
        self.crc = isal_zlib.crc32(data, self.crc)
        return data

    def _read_raw(self, size: int) -> bytes:
        # The readers of several members share one file, so each seeks before it reads.
        self.file.seek(self.position)
        data = self.file.read(min(size, self.end - self.position))
        self.position += len(data)
        return data


@dataclass(frozen=True)
class StoredArray:
    """An array in an archive, whose header has been checked. Its data can be read once, by `read` or by `blocks`.

    Attributes:
        key: Its name in the archive, without ".npy".
        shape: Its shape, from the header.
        dtype: Its element type, which is never `object`.
        fortran_order: Whether it is stored column by column.
    """

    key: str
    shape: tuple[int, ...]
    dtype: np.dtype
    fortran_order: bool
    _reader: _MemberReader

    def read(self) -> np.ndarray:
        """Read the whole array.

        Returns:
            A new, writable array.

        Raises:
            InputError: If the data is damaged.
        """
        values = np.empty(math.prod(self.shape), self.dtype)
        step = max(_BLOCK_BYTES // self.dtype.itemsize, 1)
        for start in range(0, len(values), step):
            values[start : start + step] = self._read_values(min(step, len(values) - start))
        self._check_crc()
        return values.reshape(self.shape, order="F" if self.fortran_order else "C")

    def blocks(self) -> Iterator[np.ndarray]:
        """Read the array in blocks of about 1 MiB. Fortran order scatters each row, so it is read whole first.

        Yields:
            Consecutive slices along the first axis, which may be read-only.

        Raises:
            InputError: If the data is damaged. A wrong checksum shows only after the last block.
        """
        row_size = math.prod(self.shape[1:])
        step = max(_BLOCK_BYTES // max(row_size * self.dtype.itemsize, 1), _MIN_BLOCK_ROWS)
        whole = self.read() if self.fortran_order else None
        for start in range(0, self.shape[0], step):
            count = min(step, self.shape[0] - start)
            if whole is None:
                yield self._read_values(count * row_size).reshape(count, *self.shape[1:])
            else:
                yield whole[start : start + count]
        self._check_crc()

    def _read_values(self, count: int) -> np.ndarray:
        try:
            return np.frombuffer(self._reader.read(count * self.dtype.itemsize), self.dtype)
        except _PARSE_ERRORS as error:
            raise InputError(f"{self.key} is damaged: {error}") from None

    def _check_crc(self) -> None:
        if self._reader.crc != self._reader.expected_crc:
            raise InputError(f"{self.key} is damaged: its checksum is wrong")


class Archive:
    """An open npz file. `key in archive` tells whether it has an array, and only the arrays that are opened are parsed.

    Args:
        file: A seekable binary file, which must stay open while arrays are read.

    Raises:
        InputError: If the file is empty, cut off or not a zip file.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._size = file.seek(0, io.SEEK_END)
        if not self._size:
            raise InputError("the file is empty")
        try:
            members = zipfile.ZipFile(file).infolist()
        except _PARSE_ERRORS:
            raise InputError("the file is cut off, or is not an npz archive") from None
        self._members = {info.filename.removesuffix(".npy"): info for info in members}

    def __contains__(self, key: str) -> bool:
        return key in self._members

    def open(self, key: str) -> StoredArray:
        """Read and check the header of an array.

        Args:
            key: The array's name, without ".npy".

        Returns:
            The array, whose data has not been read yet.

        Raises:
            InputError: If the array is missing, damaged, pickled or too large.
        """
        info = self._find_member(key)
        try:
            reader = _MemberReader(self._file, info)
            shape, fortran_order, dtype, header_bytes = _read_npy_header(reader)
        except _PARSE_ERRORS as error:
            raise InputError(f"{key} is damaged: {str(error).splitlines()[0]}") from None
        if dtype.hasobject:
            raise InputError(f"{key} is an object array, which is never unpickled")

        claimed_bytes = math.prod(shape) * dtype.itemsize
        if claimed_bytes > _MAX_ARRAY_BYTES:
            raise InputError(f"{key} claims shape {shape}, above the limit of {_MAX_ARRAY_BYTES >> 30} GiB")
        data_bytes = info.file_size - header_bytes
        possible_bytes = info.compress_size * (_MAX_DEFLATE_RATIO if info.compress_type else 1)
        is_malformed = dtype.itemsize < 1 or any(size < 0 for size in shape)
        if claimed_bytes != data_bytes or data_bytes > possible_bytes or is_malformed:
            raise InputError(f"{key} claims shape {shape}, which is not what the archive holds")
        return StoredArray(key, shape, dtype, fortran_order, reader)

    def _find_member(self, key: str) -> zipfile.ZipInfo:
        if key not in self:
            raise InputError(f"the key {key} is missing")
        info = self._members[key]
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or info.flag_bits & _ENCRYPTED_FLAG:
            raise InputError(f"{key} is encrypted, or compressed in a way that numpy never writes")
        if not 0 <= info.header_offset <= self._size - info.compress_size:
            raise InputError(f"{key} is damaged: it lies outside the file")
        return info


def _read_npy_header(reader: _MemberReader) -> tuple[tuple[int, ...], bool, np.dtype, int]:
    """Return an array's shape, whether it is in Fortran order, its dtype, and the number of bytes before its data."""
    npy = np.lib.format
    major_version, _ = npy.read_magic(io.BytesIO(reader.read(npy.MAGIC_LEN)))
    length_field = reader.read(2 if major_version == 1 else 4)
    length = min(int.from_bytes(length_field, "little"), _READ_BYTES)
    header = io.BytesIO(length_field + reader.read(length))
    parse = npy.read_array_header_1_0 if major_version == 1 else npy.read_array_header_2_0
    with warnings.catch_warnings(action="ignore"):
        shape, fortran_order, dtype = parse(header)
    return shape, fortran_order, dtype, npy.MAGIC_LEN + header.tell()
