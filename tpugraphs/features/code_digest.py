"""A digest of a user's function, which changes with all the code and all the values that it can reach."""

import dis
import functools
import pickle
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import xxhash

from tpugraphs.errors import as_array, cause_of

_PYTHON = Path(sysconfig.get_path("stdlib"))
_MADE_AT_RUN_TIME = 1 << 9  # Py_TPFLAGS_HEAPTYPE
# These only compute, or read files through Python, which can be watched. Any other may read them unseen.
_KNOWN_LIBRARIES = {"networkx", "numpy", "scipy", "sklearn", "torch", "torch_geometric", "tpugraphs"}
# Names by which code learns of the world without opening a file, or reaches code that it does not name.
_OUTSIDE = {
    *("argv", "environ", "getenv", "datetime", "sqlite3", "subprocess", "urllib", "from_file"),
    *("exists", "isfile", "is_file", "isdir", "is_dir", "stat", "listdir", "scandir", "iterdir", "glob", "rglob"),
    *("walk", "globals", "exec", "import_module", "__import__"),
}


class OutOfSight(Exception):
    """The function may depend on something that no digest holds. The message says on what."""


def code_digest(function: object, ignored: Iterable[object] = ()) -> str:
    """
    >>> def scaled(factor):
    ...     return lambda value: factor * value
    >>> code_digest(scaled(2)) == code_digest(scaled(2)) != code_digest(scaled(3))
    True
    """
    digest = xxhash.xxh3_128()
    try:
        _Describer(SimpleNamespace(write=digest.update), ignored).dump(function)
    except OutOfSight:
        raise
    except Exception as error:  # An object may refuse to be pickled with any error.
        raise OutOfSight(f"it uses a value that cannot be compared ({cause_of(error)})") from None
    return digest.hexdigest()


def is_installed(file: Path) -> bool:
    return bool({"site-packages", "dist-packages"} & set(file.parts)) or file.is_relative_to(_PYTHON)


class _Describer(pickle.Pickler):
    """Pickle writes only the names of functions, classes and modules. This writes what the user's own ones hold."""

    def __init__(self, stream: Any, ignored: Iterable[object]) -> None:
        super().__init__(stream, protocol=4)
        self.fast = True  # Else equal values would differ by whether they are one object.
        self.seen = {id(value): value for value in ignored}

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, FunctionType | type | ModuleType):
            if id(value) in self.seen:
                return [value.__name__]
            self.seen[id(value)] = value
            return [value.__name__, _contents(value)]
        if isinstance(value, CodeType):
            return [value.co_code, value.co_consts, value.co_names, value.co_varnames, value.co_exceptiontable]
        if isinstance(value, set | frozenset):
            return sorted(value, key=repr)
        if isinstance(value, property):
            return [value.fget]
        if isinstance(value, functools.cached_property):
            return [value.func]
        if isinstance(value, staticmethod | classmethod | functools._lru_cache_wrapper):
            return [value.__wrapped__]
        if callable(value):  # Such as a compiled function, of which pickle writes the name.
            _library(getattr(value, "__module__", None))
        # A tensor's pickle holds its address.
        return [as_array(value)] if hasattr(type(value), "detach") and hasattr(type(value), "numpy") else None


def _contents(value: FunctionType | type | ModuleType) -> Any:
    if isinstance(value, FunctionType):
        # A library's function may be a decorator's, around one of the user's.
        held = [cell.cell_contents for cell in value.__closure__ or ()], value.__defaults__, value.__kwdefaults__
        return held, value.__code__, _library(value.__globals__.get("__name__")) or (vars(value), _reached(value))
    # A class that is written in Rust may call itself a builtin.
    if isinstance(value, type) and value.__module__ == "builtins" and value.__flags__ & _MADE_AT_RUN_TIME:
        raise OutOfSight(f"it uses {value.__name__}")
    if library := _library(value.__module__ if isinstance(value, type) else value.__name__):
        return library
    members = {name: it for name, it in vars(value).items() if isinstance(it, FunctionType) or not _is_pythons(name)}
    return members, getattr(value, "__bases__", ())


def _is_pythons(name: str) -> bool:
    return name.startswith(("__", "_abc_"))


def _reached(function: FunctionType) -> dict[str, Any]:
    """Its globals, and the modules that it imports as it runs."""
    reached = {}
    for action, name in _named(function.__code__):
        if name in _OUTSIDE:
            raise OutOfSight(f"it uses `{name}`")
        if action in ("LOAD_GLOBAL", "LOAD_NAME") and name in function.__globals__:
            reached[name] = function.__globals__[name]
        elif action == "IMPORT_NAME":
            reached[f"import {name}"] = _library(name) or _loaded(name.partition(".")[0])
    return reached


def _loaded(package: str) -> list[ModuleType]:
    if package not in sys.modules:
        raise OutOfSight(f"it imports {package or 'a module beside it'} on the way")
    return [sys.modules[name] for name in sorted(sys.modules) if name.partition(".")[0] == package]


def _named(code: CodeType) -> Iterator[tuple[str, str]]:
    """Each use of a global, an attribute or a module."""
    yield from ((step.opname, step.argval) for step in dis.get_instructions(code) if step.opcode in dis.hasname)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _named(constant)


def _library(module: str | None) -> str | None:
    """For a module that is not the user's own: its name and its release."""
    package = str(module).partition(".")[0]
    if package in _KNOWN_LIBRARIES:
        return f"{module} {getattr(sys.modules.get(package), '__version__', '')}"
    file = Path(getattr(sys.modules.get(package), "__file__", None) or "")
    if package == "__main__" or not (package in sys.builtin_module_names or is_installed(file)):
        return None
    if package in _OUTSIDE or package not in sys.stdlib_module_names:
        raise OutOfSight(f"it uses {package}")
    return module
