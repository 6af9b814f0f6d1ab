"""Notes and progress, on standard error."""

import logging
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from rich.console import Console
from rich.markup import escape
from rich.progress import track as draw_bar

Item = TypeVar("Item")

# Notes are logged as warnings, which Python shows with no set-up, and progress as information.
log = logging.getLogger("tpugraphs")
_SECONDS_BETWEEN_LINES = 10


def track(items: Iterable[Item], description: str, total: int) -> Iterator[Item]:
    """Pass `items` through, with a bar on a terminal and an occasional line in the log elsewhere."""
    console = Console(stderr=True)
    if console.is_terminal and log.isEnabledFor(logging.WARNING):
        yield from draw_bar(items, escape(description), total, console=console, transient=True)
        return
    last = time.monotonic()
    for done, item in enumerate(items):
        if time.monotonic() - last > _SECONDS_BETWEEN_LINES:
            log.info("%s: %d of %d", description, done, total)
            last = time.monotonic()
        yield item


@contextmanager
def silence(silent: bool = True) -> Iterator[None]:
    """Drop notes and progress inside, as all but one of several processes should."""
    level = log.level
    log.setLevel(logging.ERROR if silent else level)
    try:
        yield
    finally:
        log.setLevel(level)
