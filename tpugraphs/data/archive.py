"""The arrays in an npz archive: headers first, then whole or in blocks."""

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

MAX_INFLATED_BYTES = 64 << 30
# Deflate cannot shrink anything by more than this.
_MAX_DEFLATE_RATIO = 1032
# A block of this size stays in the processor's cache while it is inflated, checked and hashed.
_BLOCK_BYTES = 1 << 20
_READ_BYTES = 1 << 16
_DAMAGE: tuple[Any, ...] = (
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


class _Member:
    """One stored or deflated member. `zipfile` offers no way to inflate with ISA-L, several times faster."""

    def __init__(self, file: BinaryIO, info: zipfile.ZipInfo) -> None:
        file.seek(info.header_offset + 26)
        self.position = info.header_offset + 30 + sum(struct.unpack("<HH", file.read(4)))
        self.end = self.position + info.compress_size
        self.file, self.crc = file, 0
        self.inflater = isal_zlib.decompressobj(-15) if info.compress_type else None

    def _stored(self, size: int) -> bytes:
        self.file.seek(self.position)
        data = self.file.read(min(size, self.end - self.position))
        self.position += len(data)
        return data

    def read(self, size: int) -> bytes:
        parts = []
        while size > 0:
            if self.inflater is None:
                source = part = self._stored(size)
            else:
                source = self.inflater.unconsumed_tail or self._stored(_READ_BYTES)
                part = self.inflater.decompress(source, size)
            if not part and (not source or (self.inflater and self.inflater.eof)):
                raise EOFError("its data ends early")
            parts.append(part)
            size -= len(part)
        data = b"".join(parts)
        self.crc = isal_zlib.crc32(data, self.crc)
        return data


@dataclass(frozen=True)
class StoredArray:
    """An array whose header has been checked against the archive. Its data can be read once."""

    key: str
    shape: tuple[int, ...]
    dtype: np.dtype
    fortran_order: bool
    _member: _Member
    _crc: int

    def read(self) -> np.ndarray:
        values = np.empty(math.prod(self.shape), self.dtype)
        step = max(_BLOCK_BYTES // self.dtype.itemsize, 1)
        for start in range(0, len(values), step):
            values[start : start + step] = self._values(min(step, len(values) - start))
        self._check_crc()
        return values.reshape(self.shape, order="F" if self.fortran_order else "C")

    def blocks(self) -> Iterator[np.ndarray]:
        """Consecutive rows, a block at a time. In Fortran order rows are scattered, so all is read first."""
        row = math.prod(self.shape[1:])
        step = max(_BLOCK_BYTES // max(row * self.dtype.itemsize, 1), 16)
        whole = self.read() if self.fortran_order else None
        for start in range(0, self.shape[0], step):
            count = min(step, self.shape[0] - start)
            if whole is None:
                yield self._values(count * row).reshape(count, *self.shape[1:])
            else:
                yield whole[start : start + count]
        self._check_crc()

    def _values(self, count: int) -> np.ndarray:
        try:
            return np.frombuffer(self._member.read(count * self.dtype.itemsize), self.dtype)
        except _DAMAGE as error:
            raise InputError(f"{self.key} is damaged: {error}") from None

    def _check_crc(self) -> None:
        if self._member.crc != self._crc:
            raise InputError(f"{self.key} is damaged: its checksum is wrong")


class Archive:
    """An open npz file. Keys that nobody asks for are never looked at."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._size = file, file.seek(0, io.SEEK_END)
        if not self._size:
            raise InputError("the file is empty")
        try:
            members = zipfile.ZipFile(file).infolist()
        except _DAMAGE:
            raise InputError("the file is cut off, or is not an npz archive") from None
        self._members = {info.filename.removesuffix(".npy"): info for info in members}

    def __contains__(self, key: str) -> bool:
        return key in self._members

    def open(self, key: str) -> StoredArray:
        if key not in self:
            raise InputError(f"the key {key} is missing")
        info = self._members[key]
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or info.flag_bits & 1:
            raise InputError(f"{key} is encrypted, or compressed in a way that numpy never writes")
        if not 0 <= info.header_offset <= self._size - info.compress_size:
            raise InputError(f"{key} is damaged: it lies outside the file")
        try:
            member = _Member(self._file, info)
            major, _ = np.lib.format.read_magic(io.BytesIO(member.read(np.lib.format.MAGIC_LEN)))
            length = member.read(2 if major == 1 else 4)
            header = io.BytesIO(length + member.read(min(int.from_bytes(length, "little"), _READ_BYTES)))
            parse = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
            with warnings.catch_warnings(action="ignore"):
                shape, fortran_order, dtype = parse(header)
        except _DAMAGE as error:
            raise InputError(f"{key} is damaged: {str(error).splitlines()[0]}") from None
        if dtype.hasobject:
            raise InputError(f"{key} is an object array, which is never unpickled")
        claimed = math.prod(shape) * dtype.itemsize
        held = info.file_size - np.lib.format.MAGIC_LEN - header.tell()
        if claimed > MAX_INFLATED_BYTES:
            raise InputError(f"{key} claims shape {shape}, above the limit of {MAX_INFLATED_BYTES >> 30} GiB")
        ratio = _MAX_DEFLATE_RATIO if info.compress_type else 1
        if claimed != held or held > info.compress_size * ratio or min(*shape, dtype.itemsize - 1, 0) < 0:
            raise InputError(f"{key} claims shape {shape}, which is not what the archive holds")
        return StoredArray(key, shape, dtype, fortran_order, member, info.CRC)
