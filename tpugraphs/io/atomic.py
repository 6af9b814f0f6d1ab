"""Writing so that a reader sees the old file or the new one, never a part."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tpugraphs.errors import naming

PathLike = str | os.PathLike[str]


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a hidden path beside `path`, which takes its place if the block ends well."""
    target = Path(path).expanduser().absolute()
    scratch = target.with_name(f".{uuid.uuid4().hex}.part")
    with naming(path):
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)
