"""`hf://` names are downloaded by the real `huggingface_hub`, from a small Hub on loopback."""

import hashlib
import http.server
import json
import os
import subprocess
import sys
import threading
from urllib.parse import unquote, urlparse

import pytest

import tpugraphs as tg
from scripts.simulate import tile_graph
from tpugraphs.data.npz import write_npz

KERNEL = tile_graph()


class Hub(http.server.BaseHTTPRequestHandler):
    """Serves the folders REVISION/... of `server.root` as the repository team/model."""

    def do_GET(self):
        path = unquote(urlparse(self.path).path)
        self.server.requested.append(path)
        parts = path.strip("/").split("/")
        commits = {digest(folder.name.encode()): folder for folder in self.server.root.iterdir()}
        if parts[:4] == ["api", "models", "team", "model"]:
            revision = parts[5] if len(parts) > 5 else "main"
            commit = revision if revision in commits else digest(revision.encode())
            self.reply(json.dumps(describe(commits[commit], commit, is_tree="tree" in parts)).encode(), commit)
        elif parts[:3] == ["team", "model", "resolve"]:
            self.reply(commits[parts[3]].joinpath(*parts[4:]).read_bytes(), parts[3])
        else:
            self.send_response(404)
            self.send_header("X-Error-Code", "RepoNotFound")
            self.end_headers()

    do_HEAD = do_GET

    def reply(self, body, commit):
        self.send_response(200)
        for name, value in {"Content-Length": len(body), "ETag": f'"{digest(body)}"', "X-Repo-Commit": commit}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def digest(content):
    return hashlib.sha1(content).hexdigest()


def describe(folder, commit, is_tree):
    files = {file.relative_to(folder).as_posix(): file.read_bytes() for file in folder.rglob("*") if file.is_file()}
    if is_tree:
        return [{"type": "file", "path": name, "size": len(body), "oid": digest(body)} for name, body in files.items()]
    return {"id": "team/model", "sha": commit, "siblings": [{"rfilename": name} for name in files]}


@pytest.fixture(scope="module")
def runs():
    return [tg.train([KERNEL], steps=3, seed=seed, settings={"width": 4}) for seed in range(2)]


@pytest.fixture
def hub(runs, tmp_path):
    runs[0].save(tmp_path / "hub/main")
    (tmp_path / "hub/main/huge.bin").write_bytes(b"none of a run's")
    runs[1].save(tmp_path / "hub/v2/runs/best")
    write_npz(KERNEL, tmp_path / "kernel.npz")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.root = tmp_path / "hub"
        server.requested = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def run_python(hub, *arguments, **variables):
    """Use a new process, as the library reads its environment on import."""
    kept = {name: value for name, value in os.environ.items() if "HF_" not in name and "PROXY" not in name.upper()}
    own = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(hub.root.parent / "home")}
    environment = kept | own | {"HF_HUB_DISABLE_TELEMETRY": "1"} | variables
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=environment, cwd=hub.root.parent, capture_output=True, text=True, check=False)


LOAD = """
import json, sys
import tpugraphs as tg
for name in sys.argv[1:]:
    try:
        print(json.dumps(tg.load_model(name).predict(tg.load("kernel.npz")).tolist()))
    except tg.InputError as error:
        print(json.dumps(str(error)))
"""


def load(hub, *names, **variables):
    result = run_python(hub, "-c", LOAD, *names, **variables)
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.mark.slow
def test_a_run_is_downloaded_without_the_repositorys_other_files_and_then_loads_offline(hub, runs):
    names = ["hf://team/model", "hf://team/model@v2/runs/best", "hf://team/model@v2", "hf://team/missing"]
    first, second, no_run, missing = load(hub, *names)
    assert first == runs[0].predict(KERNEL).tolist() != second == runs[1].predict(KERNEL).tolist()
    assert no_run.startswith("hf://team/model@v2: this is not a run")
    assert missing.startswith("hf://team/missing: it cannot be downloaded")
    assert not any(path.endswith("huge.bin") for path in hub.requested)

    hub.requested.clear()
    assert load(hub, names[0], HF_HUB_OFFLINE="1") == [first]
    assert not hub.requested


@pytest.mark.slow
def test_a_command_takes_a_model_on_the_hub(hub, runs):
    result = run_python(hub, "-m", "tpugraphs", "evaluate", "kernel.npz", "--model", "hf://team/model", "--json")
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["tau"] == tg.evaluate(runs[0], KERNEL).tau
    assert any(path.endswith(".safetensors") for path in hub.requested)


@pytest.mark.parametrize("name", ["hf://", "hf://model", "hf://team/model@", "hf://team/model/../other"])
def test_a_malformed_name_is_refused(name):
    with pytest.raises(tg.InputError, match="is named hf://OWNER/NAME"):
        tg.load_model(name)


def test_saving_to_a_name_on_the_hub_is_refused_and_makes_no_folder(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for save in (model.save, lambda out: tg.train([KERNEL], out=out), lambda out: tg.compete(".", out, download=False)):
        with pytest.raises(tg.InputError, match="`hf upload`"):
            save("hf://team/model")
    assert not list(tmp_path.iterdir())


def test_without_the_library_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(tg.InputError, match="pip install huggingface-hub"):
        tg.load_model("hf://team/model")
