"""The flags of the commands that train. They are generated from the fields of `Options`, so the two always agree."""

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
from tpugraphs.cli.imports import parse_architecture
from tpugraphs.training.options import Options

Command = Callable[..., None]

# These options take objects in Python, and text on a command line.
_COMMAND_LINE_TYPES = {"arch": str | None, "settings": list[str] | None, "loss": str, "init": str | None}


def training_flags(command: Command) -> Command:
    """Add a flag for each training option to a command.

    Args:
        command: It receives them in its final `**options`, unless it declares one of that name itself.

    Returns:
        The command for Typer.
    """

    @functools.wraps(command)
    def wrapper(arch: str | None, settings: list[str] | None, **others: Any) -> None:
        command(arch=parse_architecture(arch), settings=_parse_settings(settings or []), **others)

    # Typer reads the signature, in which the flags take the place of `**options`.
    parameters = inspect.signature(command).parameters
    *declared, _ = parameters.values()
    flags = [_flag_parameter(each) for each in fields(Options) if each.metadata["flag"] and each.name not in parameters]
    wrapper.__signature__ = inspect.Signature([*declared, *flags])  # type: ignore[attr-defined]
    return wrapper


def _flag_parameter(field: Field[Any]) -> inspect.Parameter:
    """Return the parameter from which Typer builds the flag for a field."""
    flag = "--set" if field.name == "settings" else "--" + field.name.replace("_", "-")
    value_type = _COMMAND_LINE_TYPES.get(field.name, field.type)
    annotation = Annotated[value_type, Option(flag, **field.metadata["flag"])]  # type: ignore[valid-type]
    return inspect.Parameter(field.name, inspect.Parameter.KEYWORD_ONLY, default=field.default, annotation=annotation)


def _parse_settings(assignments: list[str]) -> dict[str, Any]:
    """Parse the NAME=VALUE values of `--set`."""
    settings = {}
    for assignment in assignments:
        name, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals or not name:
            raise InputError(f"--set {assignment} is not NAME=VALUE, as in width=16")
        settings[name] = _parse_value(text)
    return settings


def _parse_value(text: str) -> Any:
    """Read a value as a Python literal, or else as JSON, or else as text."""
    for parse in (ast.literal_eval, json.loads):
        with suppress(ValueError, SyntaxError, TypeError):
            return parse(text)
    return text
