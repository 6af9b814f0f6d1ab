"""Moved to `description.py`."""

from tpugraphs.graph.description import decode_config  # noqa: F401  # MOVED
