"""The one error that bad input raises, and the checks of arguments that have nothing to do with graphs."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress

import numpy as np


class RankingWarning(UserWarning):
    """A program holds what the rankers do not know. It does not bear on a profile."""


class InputError(ValueError):
    """A file or an argument cannot be used. The message names it, and the cause."""


def wrong_kind(expected: str, given: object, hint: str = "") -> InputError:
    """The error for an argument of the wrong type.

    >>> print(wrong_kind("a graph", [1]))
    expected a graph, not list
    """
    found = f"the class {given.__name__}" if isinstance(given, type) else type(given).__name__
    return InputError(f"expected {expected}, not {found}{hint}")


def cause_of(error: Exception) -> str:
    """Another's error, on one short line."""
    return f"{type(error).__name__}: {' '.join(str(error).split())[:160]}"


def as_array(given: object) -> np.ndarray:
    """A list, an array or a torch tensor. What makes no array, such as a ragged list, gets the dtype `object`."""
    if not isinstance(given, Mapping):
        with suppress(TypeError, ValueError):
            return np.asarray(given.detach().cpu() if hasattr(given, "detach") else given)
    return np.asarray(None)


def check_flags(**flags: object) -> None:
    """Python would take the text "no" for True, and also a list that was meant for another argument."""
    for name, value in flags.items():
        if not isinstance(value, int | np.integer | np.bool_ | None):
            raise wrong_kind(f"True or False for {name}", value)


def whole_number(name: str, value: object, least: int, most: int = 2**32 - 1) -> int:
    """Check a setting or an option."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or not least <= value <= most:
        raise InputError(f"{name} must be a whole number from {least} to {most}, not {value!r}")
    return int(value)


def check_takes(function: Callable[..., object], what: str, *arguments: str) -> None:
    """Refuse a user's function that cannot be called with these arguments, before any work is done."""
    try:
        signature = inspect.signature(function)
    except ValueError:  # Some built-in functions do not tell.
        return
    try:
        signature.bind(*arguments)
    except TypeError as error:
        raise InputError(f"{what} is called with ({', '.join(arguments)}), which it does not take: {error}") from None


@contextmanager
def system_errors(source: object) -> Iterator[None]:
    """Turn the operating system's complaints into errors that name `source`."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{source}: {error.strerror or error}") from None


@contextmanager
def naming(source: object) -> Iterator[None]:
    """Put `source` in front of any complaint raised inside, the operating system's included."""
    try:
        with system_errors(source):
            yield
    except InputError as error:
        if str(error).startswith(f"{source}: "):
            raise
        raise InputError(f"{source}: {error}") from None
