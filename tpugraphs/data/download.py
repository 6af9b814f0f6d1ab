"""Downloading the dataset's official tars. A download can be resumed, and a split is either complete or absent."""

import base64
import hashlib
import math
import re
import shutil
import tarfile
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path, PurePosixPath

import requests

from tpugraphs._base.errors import InputError
from tpugraphs._base.locks import acquire_lock
from tpugraphs._base.progress import log, track
from tpugraphs.data.collections import KAGGLE_COLLECTIONS, split_folder
from tpugraphs.data.folders import list_graph_files

OFFICIAL_URL = "https://storage.googleapis.com/download.tensorflow.org/data/tpu_graphs/v0"
_CHUNK_BYTES = 1 << 16
_ATTEMPTS = 3
_TIMEOUT_SECONDS = 60
_STAGING_PREFIX = ".unpacking-"


def download_split(collection: str, split: str, root: Path, base_url: str = OFFICIAL_URL) -> Path:
    """Download and unpack one split, unless it is already there.

    An interrupted download resumes where it stopped. While another process downloads from the same collection, this
    call waits.

    Args:
        collection: One of the dataset's five collections.
        split: "train", "valid" or "test".
        root: The dataset's folder. The files go under `root/npz/`.
        base_url: The address of the folder that holds the tars.

    Returns:
        The split's folder.

    Raises:
        InputError: If the server, the tar or the disk fails. The message says which.
    """
    folder = root / "npz" / split_folder(collection, split)
    if collection not in KAGGLE_COLLECTIONS:
        raise InputError(f"{collection} is not a download: it is the folder data/ of the project's repository")
    prefix = f"npz_{collection.replace(':', '_')}"
    tar_name = f"{prefix}_{split}.tar"
    partial = root / f".{tar_name}.part"
    if list_graph_files(folder) and not partial.exists():
        log.info("%s %s is already there", collection, split)
        return folder

    lock_file = root / f".{prefix}.lock"
    if lock_file.exists():
        log.info("Waiting for any other download of %s to end", collection)
    with acquire_lock(lock_file):
        try:
            for abandoned in folder.parent.glob(f"{_STAGING_PREFIX}*"):
                shutil.rmtree(abandoned)
            if not list_graph_files(folder):
                _fetch_and_unpack(f"{base_url.rstrip('/')}/{tar_name}", partial, folder)
            partial.unlink(missing_ok=True)
        except OSError as error:
            raise InputError(f"{root}: {error.strerror or error}; the same command resumes the download") from None
        finally:
            with suppress(OSError):
                lock_file.unlink()
    return folder


def _fetch_and_unpack(url: str, partial: Path, folder: Path) -> None:
    """Download a tar to `partial`, and unpack it. A fault of the server raises `InputError`, of the disk `OSError`."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    try:
        md5 = _fetch_with_retries(url, partial)
    except InputError as error:
        raise InputError(f"{url}: {error}") from None
    try:
        if md5 and _base64_md5(partial) != md5:
            raise InputError("the tar is damaged: its checksum is not the one that the server gave")
        _unpack(partial, folder)
    except InputError as error:
        partial.unlink()  # Resuming cannot repair a bad tar.
        raise InputError(f"{url}: {error}") from None


def _base64_md5(file: Path) -> str:
    with file.open("rb") as stream:
        return base64.b64encode(hashlib.file_digest(stream, "md5").digest()).decode()


def _fetch_with_retries(url: str, partial: Path) -> str | None:
    """Call `_fetch`, and retry after a broken connection but not after an HTTP error."""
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
    """Append the missing bytes to `partial`. Return the whole file's MD5 in base64, if the server states it."""
    downloaded_bytes = partial.stat().st_size if partial.exists() else 0
    # Asking for the last byte again keeps the range valid when the file is already complete.
    start = max(downloaded_bytes - 1, 0)
    headers = {"Accept-Encoding": "identity"}
    if start:
        headers["Range"] = f"bytes={start}-"
    with requests.get(url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS) as response:
        if response.status_code == requests.codes.range_not_satisfiable and start:
            partial.unlink()
            return _fetch(url, partial)
        response.raise_for_status()
        is_resumed = response.status_code == requests.codes.partial_content
        num_chunks = math.ceil(int(response.headers.get("Content-Length", 0)) / _CHUNK_BYTES)
        with partial.open("ab") as stream:
            stream.truncate(start if is_resumed else 0)
            chunks = response.iter_content(_CHUNK_BYTES)
            stream.writelines(track(chunks, f"Fetching {url.rpartition('/')[2]}", num_chunks))
        md5 = re.search(r"md5=([^,\s]+)", response.headers.get("x-goog-hash", ""))
        return md5[1] if md5 else None


def _unpack(archive: Path, folder: Path) -> None:
    """Extract into a hidden staging folder, and rename that to `folder` once it is complete."""
    with tempfile.TemporaryDirectory(prefix=_STAGING_PREFIX, dir=folder.parent) as scratch:
        staging = Path(scratch, "split")
        staging.mkdir()
        try:
            _extract_npz_files(archive, staging)
        except tarfile.TarError as error:
            raise InputError(f"the tar is damaged: {error}") from None
        if not list_graph_files(staging):
            raise InputError("the tar holds no npz files")
        if folder.is_dir() and any(folder.iterdir()):
            raise OSError(f"{folder} is in the way: it holds other files, but no graphs")
        staging.replace(folder)


def _extract_npz_files(archive: Path, folder: Path) -> None:
    """Extract a tar's npz files directly into `folder`, without the folders that they have in the tar."""
    with archive.open("rb") as stream, tarfile.open(fileobj=stream, mode="r:") as tar:
        for member in tar:
            path = PurePosixPath(member.name)
            if path.is_absolute() or ".." in path.parts or not (member.isfile() or member.isdir()):
                raise InputError(f"the tar is refused: {member.name} is a link or escapes the folder")
            if member.isfile() and path.suffix == ".npz" and not path.name.startswith("."):
                tar.extract(member.replace(name=path.name), folder, filter="data")
                if not zipfile.is_zipfile(folder / path.name):
                    raise InputError(f"the tar is damaged: {member.name} is not an npz archive")
        # tarfile stops silently at a bad header, or where a file is cut between two members.
        stream.seek(tar.offset)
        if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise InputError("the tar is damaged: it has no end mark")
