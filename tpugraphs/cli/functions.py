"""What FILE|MODULE:FUNCTION names: a graph, or a JAX function and the arguments to trace it with."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import tpugraphs as tg
from tpugraphs._base.atomic import as_path
from tpugraphs._base.errors import InputError, naming
from tpugraphs.cli.imports import import_module

_TYPES = {"f": "float", "bf": "bfloat", "s": "int", "u": "uint"}


@dataclass(frozen=True)
class NamedFunction:
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    lines: list[str]  # of Python, which bind `function`


def is_function(target: str) -> bool:
    return ":" in target and not os.path.lexists(as_path(target))


def load_target(
    target: str, shapes: list[str], candidates: int = 1000, seed: int = 0
) -> tuple["tg.Graph", NamedFunction | None]:
    """The graph of a file or of a function, and that function."""
    if not is_function(target):
        if shapes:
            raise InputError(f"{target}: --arg is for a function, and a file has its shapes already")
        return tg.load(target, candidates=candidates, seed=seed), None
    named = import_target(target, shapes)
    return tg.from_jax(named.function, *named.arguments, candidates=candidates, seed=seed), named


def import_target(target: str, shapes: list[str]) -> NamedFunction:
    """Without `shapes`, what is named takes no arguments and returns the function and its arguments."""
    import tpugraphs.xla  # noqa: F401  # Sets JAX's environment before the user's module imports it.

    module, _, name = target.rpartition(":")
    home = import_module(module)
    with naming(target):
        if (found := getattr(home, name, None)) is None:
            raise InputError(f"it cannot be imported, as {module} has no {name}")
        imported = f"from {home.__name__} import {name}"
        if shapes:
            return NamedFunction(found, tuple(map(_shape, shapes)), [imported, f"function = {name}"])
        try:
            function, arguments = found()
            if not callable(function):
                raise TypeError("the first value that it returned is not a function")
            if not isinstance(arguments, tuple | list):
                raise TypeError("the arguments that it returned are not in a tuple")
            return NamedFunction(function, tuple(arguments), [imported, f"function, _ = {name}()"])
        except Exception as error:
            raise InputError(
                "give each argument's type, as in --arg 'f32[32,64]', or name a function that takes none and "
                f"returns (function, arguments) ({type(error).__name__}: {error})"
            ) from None


def _shape(text: str) -> Any:
    import jax

    if found := re.fullmatch(r"(?:pred|(f|bf|s|u)(8|16|32|64))\[([0-9]+(?:,[0-9]+)*)?\]", text.replace(" ", "")):
        sizes = tuple(map(int, found[3].split(","))) if found[3] else ()
        dtype = _TYPES[found[1]] + found[2] if found[1] else "bool"
        if hasattr(jax.numpy, dtype):
            return jax.ShapeDtypeStruct(sizes, dtype)
    raise InputError(f"--arg {text} is not a type such as f32[32,64], bf16[8] or s32[]")
