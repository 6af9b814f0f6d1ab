"""A digest of a user's function, which changes with all the code and all the values that it can reach by name."""

import functools
import pickle
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import xxhash

from tpugraphs.errors import as_array

_PYTHON = sysconfig.get_path("stdlib")


def code_digest(function: object, ignored: Iterable[object] = ()) -> str | None:
    """None where it reaches something that cannot be told by its content, such as an open connection.

    >>> def scaled(factor):
    ...     return lambda value: factor * value
    >>> code_digest(scaled(2)) == code_digest(scaled(2)) != code_digest(scaled(3))
    True
    """
    digest = xxhash.xxh3_128()
    try:
        _Describer(SimpleNamespace(write=digest.update), ignored).dump(function)
    except Exception:  # An object may refuse to be pickled with any error.
        return None
    return digest.hexdigest()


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
        # A tensor's pickle holds its address.
        return [as_array(value)] if hasattr(type(value), "detach") and hasattr(type(value), "numpy") else None


def _contents(value: FunctionType | type | ModuleType) -> Any:
    if isinstance(value, FunctionType):
        # A library's function may be a decorator's, around one of the user's.
        held = [cell.cell_contents for cell in value.__closure__ or ()], value.__defaults__, value.__kwdefaults__
        return held, value.__code__, _installed(value.__globals__.get("__name__")) or _named_by(value)
    if release := _installed(value.__module__ if isinstance(value, type) else value.__name__):
        return release
    members = {name: it for name, it in vars(value).items() if isinstance(it, FunctionType) or not _is_pythons(name)}
    return members, getattr(value, "__bases__", ())


def _is_pythons(name: str) -> bool:
    return name.startswith(("__", "_abc_"))


def _named_by(function: FunctionType) -> list[tuple[str, Any]]:
    """Its globals, and the modules that it may import as it runs."""
    names = sorted(set(_names(function.__code__)))
    modules = sys.modules.keys() & {*names, *(f"{package}.{name}" for package in names for name in names)}
    own = [(name, sys.modules[name]) for name in sorted(modules) if not _installed(name)]
    return [(name, function.__globals__[name]) for name in names if name in function.__globals__] + own


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _installed(module: str | None) -> str | None:
    """For a module of Python, of a library or of this package: its name, and when it was installed."""
    package = str(module).partition(".")[0]
    if package in (*sys.builtin_module_names, "tpugraphs"):
        return module
    file = Path(getattr(sys.modules.get(package), "__file__", None) or "")
    is_library = {"site-packages", "dist-packages"} & set(file.parts) or file.is_relative_to(_PYTHON)
    return f"{module} {file.stat().st_mtime_ns}" if is_library and package != "__main__" else None
