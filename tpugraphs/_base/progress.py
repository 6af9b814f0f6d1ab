"""The package's logger and progress bars. Both write to standard error."""

import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from rich.console import Console
from rich.markup import escape
from rich.progress import Progress, TextColumn
from typing_extensions import override

from tpugraphs._base.display import printable

Item = TypeVar("Item")

# Notes for the user are logged at WARNING, which Python shows without any set-up. Progress is logged at INFO.
log = logging.getLogger("tpugraphs")
_SECONDS_BETWEEN_LINES = 10


def track(items: Iterable[Item], description: str, total: int, status: Callable[[], str] = str) -> Iterator[Item]:
    """Iterate with a progress bar on a terminal, and elsewhere with a line in the log every ten seconds.

    Args:
        items: What to iterate over.
        description: The label of the bar, such as "Reading".
        total: The expected number of items.
        status: It gives a few words on the work so far, which follow the bar or the count.

    Yields:
        The items, unchanged.
    """
    console = Console(stderr=True)
    if console.is_terminal and log.isEnabledFor(logging.WARNING):
        columns = (*Progress.get_default_columns(), TextColumn("{task.fields[status]}", markup=False))
        # What the user's code prints must stay on standard output, which may be a file.
        with Progress(*columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as progress:
            task = progress.add_task(escape(description), total=total or None, status="")
            for item in items:
                yield item
                progress.update(task, advance=1, status=status())
        return
    last_logged = time.monotonic()
    for done, item in enumerate(items):
        if time.monotonic() - last_logged > _SECONDS_BETWEEN_LINES:
            log.info(", ".join(filter(None, [f"{description}: {done:,} of {total:,}", status()])))
            last_logged = time.monotonic()
        yield item


class _StandardErrorHandler(logging.Handler):
    """Writes to whatever `sys.stderr` is at the time, so that a line appears above a progress bar and not across it."""

    @override
    def emit(self, record: logging.LogRecord) -> None:
        # With control characters escaped, a file's name cannot break a line or control the terminal.
        with suppress(OSError):  # A closed pipe must not end a training.
            print(printable(record.getMessage()), file=sys.stderr, flush=True)


@contextmanager
def show_progress(always: bool = False) -> Iterator[None]:
    """Log progress in the `with` block, to the program's own handlers if it has any, and else to standard error.

    Args:
        always: Whether to write to standard error however logging is set up, as a command does. If not, a level that
            the program has given the logger holds.

    Yields:
        Nothing.
    """
    level = log.level
    handler = _StandardErrorHandler()
    if always or not log.hasHandlers():
        log.addHandler(handler)
    if always or (level == logging.NOTSET and log.getEffectiveLevel() == logging.WARNING):
        log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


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
