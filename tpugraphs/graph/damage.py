"""Moved to `graphs.py`."""

from tpugraphs.graph.graphs import damaged_runtimes  # noqa: F401  # MOVED
