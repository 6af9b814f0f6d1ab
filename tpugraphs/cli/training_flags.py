"""The flags of the commands that train, from the fields of `Options`."""

import ast
import functools
import inspect
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import Field, fields
from typing import Annotated, Any

from typer import Option

from tpugraphs._base.errors import InputError
from tpugraphs.cli.imports import architecture
from tpugraphs.training.options import Options

Command = Callable[..., None]

# Those that are objects in Python are text on a command line.
_AS_TEXT = {"arch": str | None, "settings": list[str] | None, "loss": str, "init": str | None}


def training_flags(*names: str) -> Callable[[Command], Command]:
    """Gives a command these fields as flags, or all that have help. It gets them as its `**options`."""
    chosen = [field for field in fields(Options) if field.metadata and (not names or field.name in names)]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def call(arch: str | None, settings: list[str] | None, **others: Any) -> None:
            command(arch=architecture(arch), settings=_settings_of(settings or []), **others)

        *own, _ = inspect.signature(command).parameters.values()
        call.__signature__ = inspect.Signature([*own, *map(_flag, chosen)])  # type: ignore[attr-defined]
        return call

    return decorate


def _flag(field: Field[Any]) -> inspect.Parameter:
    name = "set" if field.name == "settings" else field.name.replace("_", "-")
    flag = Annotated[_AS_TEXT.get(field.name, field.type), Option(f"--{name}", **field.metadata)]  # type: ignore[valid-type]
    return inspect.Parameter(field.name, inspect.Parameter.KEYWORD_ONLY, default=field.default, annotation=flag)


def _settings_of(assignments: list[str]) -> dict[str, Any]:
    """A value is a Python literal or JSON, and else text."""
    settings = {}
    for assignment in assignments:
        name, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals or not name:
            raise InputError(f"--set {assignment} is not NAME=VALUE, as in width=16")
        settings[name] = text
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError):
                settings[name] = parse(text)
    return settings
