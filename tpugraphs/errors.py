"""The one error that bad input raises."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """A file or an argument cannot be used. The message names it, and the cause."""


@contextmanager
def naming(source: object) -> Iterator[None]:
    """Put `source` in front of any complaint raised inside, the operating system's included."""
    try:
        yield
    except InputError as error:
        if str(error).startswith(f"{source}: "):
            raise
        raise InputError(f"{source}: {error}") from None
    except OSError as error:
        raise InputError(f"{source}: {error.strerror or error}") from None
