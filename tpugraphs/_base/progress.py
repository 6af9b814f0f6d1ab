"""The package's logger and progress bars. Both write to standard error."""

import logging
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from rich.console import Console
from rich.markup import escape
from rich.progress import track as draw_bar

Item = TypeVar("Item")

# Notes for the user are logged at WARNING, which Python shows without any set-up. Progress is logged at INFO.
log = logging.getLogger("tpugraphs")
_SECONDS_BETWEEN_LINES = 10


def track(items: Iterable[Item], description: str, total: int) -> Iterator[Item]:
    """Iterate with a progress bar on a terminal, and elsewhere with a line in the log every ten seconds.

    Args:
        items: What to iterate over.
        description: The label of the bar, such as "Reading".
        total: The expected number of items.

    Yields:
        The items, unchanged.
    """
    console = Console(stderr=True)
    if console.is_terminal and log.isEnabledFor(logging.WARNING):
        yield from draw_bar(items, escape(description), total, console=console, transient=True)
        return
    last_logged = time.monotonic()
    for done, item in enumerate(items):
        if time.monotonic() - last_logged > _SECONDS_BETWEEN_LINES:
            log.info("%s: %d of %d", description, done, total)
            last_logged = time.monotonic()
        yield item


@contextmanager
def silence(silent: bool = True) -> Iterator[None]:
    """Suppress notes and progress in the `with` block, as all but one process of a distributed run should.

    Args:
        silent: With False, the block logs as usual.

    Yields:
        Nothing.
    """
    level = log.level
    log.setLevel(logging.ERROR if silent else level)
    try:
        yield
    finally:
        log.setLevel(level)
