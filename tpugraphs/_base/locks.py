"""File locks, which keep two processes from working on the same run, tuning history or download."""

from contextlib import AbstractContextManager
from pathlib import Path

from filelock import FileLock, Timeout

from tpugraphs._base.errors import InputError, prefix_errors


def acquire_lock(lock_file: Path, busy: str | None = None, shared: bool = False) -> AbstractContextManager[object]:
    """Acquire a lock that excludes other processes. The operating system releases it if this process is killed.

    Args:
        lock_file: The file to lock. It is created, with its folder, if it is missing.
        busy: The error message if the lock is taken. With None, this call waits for the lock instead.
        shared: Whether the callers in this process that pass True may hold the lock together.

    Returns:
        The lock, already held. It is released when its `with` block ends, or when nothing refers to it any more.

    Raises:
        InputError: If the lock is taken and `busy` is set, or if the file cannot be created.
    """
    lock = FileLock(lock_file, blocking=busy is None, is_singleton=shared, thread_local=False)
    with prefix_errors(lock_file.parent):
        lock_file.parent.mkdir(parents=True, exist_ok=True)
        try:
            return lock.acquire()
        except Timeout:
            raise InputError(busy) from None
