"""`InputError`, which all bad input raises, and the argument checks that do not involve graphs."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress

import numpy as np

_MAX_DESCRIPTION_LENGTH = 160


class RankingWarning(UserWarning):
    """A program holds something that the ranking models do not know, such as a new opcode. Profiles are unaffected."""


class InputError(ValueError):
    """A file or an argument cannot be used.

    Every function of the package raises this for bad input, with a message that names the file or the argument and
    gives the cause. It is a `ValueError`. A command prints the message and exits with status 2.

    Example:
        >>> import tpugraphs as tg
        >>> try:
        ...     tg.load("missing.npz")
        ... except tg.InputError as error:
        ...     print(error)
        missing.npz: No such file or directory
    """


def wrong_type(expected: str, value: object, hint: str = "") -> InputError:
    """Build the error for an argument of the wrong type.

    Args:
        expected: What the argument should be, as a phrase such as "a graph".
        value: What the caller passed.
        hint: Text to append to the message, with its leading punctuation.

    Returns:
        The error, for the caller to raise.

    Example:
        >>> print(wrong_type("a graph", [1]))
        expected a graph, not list
    """
    actual = f"the class {value.__name__}" if isinstance(value, type) else type(value).__name__
    return InputError(f"expected {expected}, not {actual}{hint}")


def describe_error(error: Exception) -> str:
    """Describe an exception on one short line, for quoting in an `InputError`.

    Args:
        error: An exception from another library, or from the user's code.

    Returns:
        Its type and the start of its message.
    """
    message = " ".join(str(error).split())
    ellipsis = "..." if len(message) > _MAX_DESCRIPTION_LENGTH else ""
    return f"{type(error).__name__}: {message[:_MAX_DESCRIPTION_LENGTH]}{ellipsis}"


def as_array(value: object) -> np.ndarray:
    """Convert a user's argument to a NumPy array, and leave it to the caller to refuse a bad shape or dtype.

    Args:
        value: A list, an array, a torch tensor on any device, or anything else.

    Returns:
        The array. What cannot be converted, such as a ragged list or a mapping, gives an array of dtype `object`.
    """
    if not isinstance(value, Mapping):
        with suppress(TypeError, ValueError):
            return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
    return np.asarray(None)


def check_flags(**flags: object) -> None:
    """Check boolean arguments, as Python would take the text "no", or a list meant for another argument, for True.

    Args:
        **flags: The arguments by name. Booleans, integers and None are accepted.

    Raises:
        InputError: If one has another type.
    """
    for name, value in flags.items():
        if not isinstance(value, int | np.integer | np.bool_ | None):
            raise wrong_type(f"True or False for {name}", value)


def check_integer(name: str, value: object, least: int, most: int = 2**32 - 1) -> int:
    """Check that an argument is an integer within a range.

    Args:
        name: The argument's name, for the message.
        value: What the caller passed. A boolean is refused.
        least: The smallest value allowed.
        most: The largest value allowed.

    Returns:
        The value as a Python `int`.

    Raises:
        InputError: If it is no integer, or out of range.
    """
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or not least <= value <= most:
        raise InputError(f"{name} must be a whole number from {least} to {most}, not {value!r}")
    return int(value)


def check_signature(function: Callable[..., object], what: str, *arguments: str) -> None:
    """Check that a user's function accepts some positional arguments, before any work is done.

    Args:
        function: The function, which is not called.
        what: What to call it in the message, such as "a callback".
        *arguments: The names of the arguments that it will get. Only their number is checked.

    Raises:
        InputError: If its signature does not allow such a call.
    """
    try:
        signature = inspect.signature(function)
    except ValueError:  # Some built-in functions have no signature.
        return
    try:
        signature.bind(*arguments)
    except TypeError as error:
        raise InputError(f"{what} is called with ({', '.join(arguments)}), which it does not take: {error}") from None


@contextmanager
def convert_os_errors(source: object) -> Iterator[None]:
    """Convert an `OSError` in the `with` block to an `InputError`.

    Args:
        source: What the message starts with, usually a path.

    Yields:
        Nothing.
    """
    try:
        yield
    except OSError as error:
        raise InputError(f"{source}: {error.strerror or error}") from None


@contextmanager
def prefix_errors(source: object) -> Iterator[None]:
    """Re-raise any `InputError` or `OSError` in the `with` block as an `InputError` that starts with "SOURCE: ".

    Args:
        source: The file, graph or key that the block works on. It is not repeated if a message starts with it already.

    Yields:
        Nothing.
    """
    try:
        with convert_os_errors(source):
            yield
    except InputError as error:
        if str(error).startswith(f"{source}: "):
            raise
        raise InputError(f"{source}: {error}") from None
