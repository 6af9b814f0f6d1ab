import importlib.util
import inspect
import re
import shlex
import sys
from pathlib import Path

import pytest

import tpugraphs as tg
from tpugraphs.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "data/README.md", *sorted(ROOT.glob("docs/*.md"))]
API = (ROOT / "docs/api.md").read_text(encoding="utf-8")


def examples(page):
    return re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


@pytest.mark.parametrize("page", [it for it in PAGES if examples(it)], ids=lambda it: it.name)
def test_the_examples_run(page, request, tmp_path, monkeypatch, cli):
    text = "".join(code for _, code in examples(page))
    if "jax" in text and not importlib.util.find_spec("jax"):
        pytest.skip('needs pip install ".[jax]"')
    if "Dataset" in text:
        (tmp_path / "data").mkdir()
        (tmp_path / "data/tpugraphs").symlink_to(request.getfixturevalue("real_data"))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("TPUGRAPHS_DATA", raising=False)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, code in examples(page):
        if re.search("Estimator|tpugraphs tune", code) and not importlib.util.find_spec("libtpu"):
            pytest.skip('the rest of the page needs pip install ".[tpu]"')
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        else:
            for line in code.splitlines():
                program, *arguments = shlex.split(line, comments=True)
                assert program == "tpugraphs"
                cli(*arguments)


@pytest.mark.parametrize("prefix", ["", "plots.", "xla."])
def test_the_public_names_are_those_documented_with_their_arguments(prefix):
    if prefix == "xla." and not importlib.util.find_spec("jax"):
        pytest.skip('needs pip install ".[jax]"')
    module = getattr(tg, prefix[:-1]) if prefix else tg
    documented = re.findall(rf"`tg\.{re.escape(prefix)}(\w+)(\(.*?\))?`", API)
    assert {name for name, _ in documented} == set(module.__all__)
    for name, arguments in (it for it in documented if it[1]):
        parameters = inspect.signature(getattr(module, name)).parameters.values()
        assert str(inspect.Signature([it.replace(annotation=it.empty) for it in parameters])) == arguments


def test_the_commands_are_those_documented():
    documented = re.findall(r"^\| `(\w+)", API.partition("## Commands")[2], re.M)
    assert documented == [it.callback.__name__ for it in app.registered_commands]


@pytest.mark.parametrize("page", PAGES, ids=lambda it: str(it.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", it).lower().replace(" ", "-") for it in headings]
