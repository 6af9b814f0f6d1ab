"""What docs/contributing.md asks of the source, and ruff cannot check."""

import ast
import re
from collections import Counter
from pathlib import Path

import pytest

import tpugraphs as tg
from tpugraphs.cli import app

PACKAGE = Path(tg.__file__).parent
MODULES = sorted(str(file.relative_to(PACKAGE)) for file in PACKAGE.rglob("*.py"))


def parsed(module):
    return ast.parse((PACKAGE / module).read_text(encoding="utf-8"))


def public_functions(owner):
    """Each public function and method, with the node that holds its docstring. A constructor's is on its class."""
    for node in owner.body:
        if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
            yield from public_functions(node)
        elif isinstance(node, ast.FunctionDef) and node.name == "__init__":
            yield node, owner
        elif isinstance(node, ast.FunctionDef) and not node.name.startswith("_"):
            yield node, node


def is_documented_elsewhere(function, module):
    """An override has its base's docstring, and the arguments of a command are in its `--help`."""
    is_override = any(ast.unparse(decorator) in ("override", "overload") for decorator in function.decorator_list)
    commands = [command.callback.__name__ for command in app.registered_commands]
    return is_override or (module.startswith("cli/") and function.name in commands)


def undocumented(function, docstring):
    arguments = [node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)]
    if any(ast.unparse(decorator).startswith("as_keywords") for decorator in function.decorator_list):
        arguments.remove("options")  # It becomes keywords, whose help tests/training/test_options.py checks.
    section = docstring.partition("\nArgs:\n")[2]
    described = re.findall(r"^    \**(\w+):", section, re.MULTILINE)
    return [name for name in arguments if name not in ("self", "cls", *described) and not name.startswith("_")]


@pytest.mark.slow
@pytest.mark.parametrize("module", MODULES)
def test_every_public_function_documents_its_arguments(module):
    gaps = {
        f"{holder.name}:{function.lineno}": names
        for function, holder in public_functions(parsed(module))
        if not is_documented_elsewhere(function, module)
        and (names := undocumented(function, ast.get_docstring(holder) or ""))
    }
    assert gaps == {}


@pytest.mark.slow
def test_no_class_name_occurs_twice():
    classes = (node for module in MODULES for node in ast.walk(parsed(module)) if isinstance(node, ast.ClassDef))
    counts = Counter(node.name.lstrip("_") for node in classes)
    assert [name for name, count in counts.items() if count > 1] == []
