import base64
import errno
import hashlib
import io
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

import tpugraphs as tg
from tpugraphs.data.download import download_split

GOOD = "npz/tile/xla/test/a_1.npz"


def tar(*names, link=None):
    content = io.BytesIO()
    archive = io.BytesIO()
    np.savez(content, noise=np.random.default_rng(0).random(20_000))
    with tarfile.open(fileobj=archive, mode="w") as writer:
        for name in names:
            member = tarfile.TarInfo(name)
            member.size = content.getbuffer().nbytes
            writer.addfile(member, io.BytesIO(content.getvalue()))
        if link:
            member = tarfile.TarInfo("npz/link.npz")
            member.type = tarfile.SYMTYPE
            member.linkname = link
            writer.addfile(member)
    return archive.getvalue()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if server.ranges else 0
        server.starts.append(start)
        if self.path != "/npz_tile_xla_test.tar":
            self.send_error(404)
            return
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", len(server.content) - start)
        if server.md5:
            self.send_header("x-goog-hash", f"crc32c=AAAA, md5={base64.b64encode(server.md5).decode()}")
        self.end_headers()
        self.wfile.write(server.content[start : server.cut])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.content = tar(GOOD, "npz/tile/xla/test/a_2.npz")
        server.cut = None  # the offset at which the connection breaks
        server.md5 = None
        server.ranges = True  # whether the Range header is supported
        server.starts = []  # the first offset of each response so far
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("ranges", [True, False])
def test_an_interrupted_download_resumes(server, tmp_path, cli, ranges):
    command = ("download", "tile:xla", "--split", "test", "--data", tmp_path, "--url", server.url)
    server.cut = 200_000
    server.md5 = hashlib.md5(server.content).digest()
    server.ranges = ranges
    assert "resumes" in cli(*command, status=2).err
    assert not (tmp_path / "npz/tile/xla/test").exists()
    server.cut = None
    cli(*command)
    assert (server.starts[-1] > 100_000) == ranges
    assert sorted(path.name for path in tmp_path.rglob("*") if path.is_file()) == ["a_1.npz", "a_2.npz"]
    requests = len(server.starts)
    assert "already there" in cli(*command).err
    assert len(server.starts) == requests


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (tar(GOOD, "../../outside.npz"), "escapes"),
        (tar(GOOD, "/outside.npz"), "escapes"),
        (tar(GOOD, link="../outside"), "link"),
        (tar(GOOD)[:90_000], "damaged"),
        (tar(GOOD, "npz/b.npz")[: 512 + 160_768], "no end mark"),
        (b"<html>Sign in</html>" * 50, "damaged"),
        (tar("README"), "no npz"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_tar_is_refused_and_leaves_nothing(server, tmp_path, content, cause):
    server.content = content
    with pytest.raises(tg.InputError, match=cause):
        download_split("tile:xla", "test", tmp_path / "data", server.url)
    assert not [path for path in tmp_path.rglob("*") if path.is_file() or path.name == "test"]


def test_a_wrong_checksum_and_a_missing_tar_are_reported(server, tmp_path):
    server.md5 = bytes(16)
    for split, cause in (("test", "checksum"), ("train", "404")):
        with pytest.raises(tg.InputError, match=cause):
            download_split("tile:xla", split, tmp_path, server.url)


def left_in(folder):
    return sorted(file.name for file in folder.rglob("*") if file.is_file() or file.name.startswith("."))


def test_two_downloads_at_once_fetch_once(server, tmp_path):
    with ThreadPoolExecutor(2) as pool:
        folders = list(pool.map(lambda _: download_split("tile:xla", "test", tmp_path, server.url), range(2)))
    assert folders == [tmp_path / "npz/tile/xla/test"] * 2
    assert server.starts == [0]
    assert left_in(tmp_path) == ["a_1.npz", "a_2.npz"]


@pytest.mark.parametrize("unpacked", [False, True])
def test_the_leftovers_of_a_killed_download_are_removed(server, tmp_path, unpacked):
    if unpacked:
        download_split("tile:xla", "test", tmp_path, server.url)
    (tmp_path / ".npz_tile_xla_test.tar.part").write_bytes(server.content)
    (tmp_path / "npz/tile/xla/.unpacking-x1/split").mkdir(parents=True)
    download_split("tile:xla", "test", tmp_path, server.url)
    assert left_in(tmp_path) == ["a_1.npz", "a_2.npz"]


@pytest.mark.parametrize("writer", ["tpugraphs.data.download.track", "tarfile.TarFile.makefile"])
def test_a_full_disk_is_not_blamed_on_the_server(server, tmp_path, monkeypatch, writer):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(writer, full)
    with pytest.raises(tg.InputError) as raised:
        download_split("tile:xla", "test", tmp_path, server.url)
    assert str(raised.value) == f"{tmp_path}: No space left on device; the same command resumes the download"
