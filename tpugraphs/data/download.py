"""Fetching the official tars, and unpacking them so that a split is either whole or absent."""

import base64
import hashlib
import re
import shutil
import tarfile
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path, PurePosixPath

import requests

from tpugraphs._base.errors import InputError
from tpugraphs._base.locks import exclusive
from tpugraphs._base.progress import log, track
from tpugraphs.data.collections import KAGGLE_COLLECTIONS, split_folder
from tpugraphs.data.folders import files_below

OFFICIAL_URL = "https://storage.googleapis.com/download.tensorflow.org/data/tpu_graphs/v0"
_CHUNK_BYTES = 1 << 16
_ATTEMPTS = 3
_UNPACKING = ".unpacking-"


def download_split(collection: str, split: str, root: Path, base_url: str = OFFICIAL_URL) -> Path:
    """Fetch one split into `root`, unless it is there. Returns its folder.

    While another process fetches from the same collection, this one waits.
    """
    folder = root / "npz" / split_folder(collection, split)
    if collection not in KAGGLE_COLLECTIONS:
        raise InputError(f"{collection} is not a download: it is the folder data/ of the project's repository")
    prefix = f"npz_{collection.replace(':', '_')}"
    name, lock = f"{prefix}_{split}.tar", root / f".{prefix}.lock"
    partial = root / f".{name}.part"
    if files_below(folder) and not partial.exists():
        log.info("%s %s is already there", collection, split)
        return folder
    if lock.exists():
        log.info("Waiting for any other download of %s to end", collection)
    with exclusive(lock):
        try:
            for abandoned in folder.parent.glob(f"{_UNPACKING}*"):
                shutil.rmtree(abandoned)
            if not files_below(folder):
                _fetch_and_unpack(f"{base_url.rstrip('/')}/{name}", partial, folder)
            partial.unlink(missing_ok=True)
        except OSError as error:
            raise InputError(f"{root}: {error.strerror or error}; the same command resumes the download") from None
        finally:
            with suppress(OSError):
                lock.unlink()
    return folder


def _fetch_and_unpack(url: str, partial: Path, folder: Path) -> None:
    """The server's faults raise `InputError`, and the disk's `OSError`."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    try:
        md5 = _fetch_with_retries(url, partial)
    except InputError as error:
        raise InputError(f"{url}: {error}") from None
    try:
        with partial.open("rb") as stream:
            if md5 and base64.b64encode(hashlib.file_digest(stream, "md5").digest()).decode() != md5:
                raise InputError("the tar is damaged: its checksum is not the one that the server gave")
        _unpack(partial, folder)
    except InputError as error:
        partial.unlink()
        raise InputError(f"{url}: {error}") from None


def _fetch_with_retries(url: str, partial: Path) -> str | None:
    for _ in range(_ATTEMPTS):
        try:
            return _fetch(url, partial)
        except requests.HTTPError as error:
            assert error.response is not None
            raise InputError(f"the server answered {error.response.status_code} {error.response.reason}") from None
        except requests.RequestException as error:
            cause = type(error).__name__
    raise InputError(f"the connection failed ({cause}); the same command resumes the download")


def _fetch(url: str, partial: Path) -> str | None:
    """Add the missing bytes to `partial`. Returns the whole file's MD5 where the server states one."""
    held = partial.stat().st_size if partial.exists() else 0
    # Asking for the last byte again keeps the range valid when the file is already whole.
    start = max(held - 1, 0)
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={start}-"} if start else {})
    with requests.get(url, headers=headers, stream=True, timeout=60) as response:
        if response.status_code == requests.codes.range_not_satisfiable and start:
            partial.unlink()
            return _fetch(url, partial)
        response.raise_for_status()
        size = int(response.headers.get("Content-Length", 0))
        with partial.open("ab") as stream:
            stream.truncate(start if response.status_code == requests.codes.partial_content else 0)
            chunks = response.iter_content(_CHUNK_BYTES)
            stream.writelines(track(chunks, f"Fetching {url.rpartition('/')[2]}", -(-size // _CHUNK_BYTES)))
        stated = re.search(r"md5=([^,\s]+)", response.headers.get("x-goog-hash", ""))
        return stated[1] if stated else None


def _unpack(archive: Path, folder: Path) -> None:
    with tempfile.TemporaryDirectory(prefix=_UNPACKING, dir=folder.parent) as scratch:
        staged = Path(scratch, "split")
        staged.mkdir()
        try:
            with archive.open("rb") as stream, tarfile.open(fileobj=stream, mode="r:") as tar:
                for member in tar:
                    path = PurePosixPath(member.name)
                    if path.is_absolute() or ".." in path.parts or not (member.isfile() or member.isdir()):
                        raise InputError(f"the tar is refused: {member.name} is a link or escapes the folder")
                    if member.isfile() and path.suffix == ".npz" and not path.name.startswith("."):
                        tar.extract(member.replace(name=path.name), staged, filter="data")
                        if not zipfile.is_zipfile(staged / path.name):
                            raise InputError(f"the tar is damaged: {member.name} is not an npz archive")
                # tarfile stops silently at a bad header, or where a file is cut between two members.
                stream.seek(tar.offset)
                if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                    raise InputError("the tar is damaged: it has no end mark")
        except tarfile.TarError as error:
            raise InputError(f"the tar is damaged: {error}") from None
        if not files_below(staged):
            raise InputError("the tar holds no npz files")
        if folder.is_dir() and any(folder.iterdir()):
            raise OSError(f"{folder} is in the way: it holds other files, but no graphs")
        staged.replace(folder)
