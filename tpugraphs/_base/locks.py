"""Keeping two processes from working on one run, history or download."""

from contextlib import AbstractContextManager
from pathlib import Path

from filelock import FileLock, Timeout

from tpugraphs._base.errors import InputError, naming


def exclusive(lock_file: Path, busy: str | None = None, shared: bool = False) -> AbstractContextManager[object]:
    """Take `lock_file`, until the result's block ends or nothing refers to it. If another holds it, refuse with the
    message `busy`, or without one wait. Within one process, those who ask for it as `shared` hold it together.

    The operating system releases the lock of a process that was killed.
    """
    lock = FileLock(lock_file, blocking=busy is None, is_singleton=shared, thread_local=False)
    with naming(lock_file.parent):
        lock_file.parent.mkdir(parents=True, exist_ok=True)
        try:
            return lock.acquire()
        except Timeout:
            raise InputError(busy) from None
