"""The rows of a profile are in rows.py."""

from tpugraphs.profiler.rows import group_by as grouped  # noqa: F401  # MOVED
