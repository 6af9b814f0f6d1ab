"""Moved to `nodes.py`."""

from tpugraphs.nn.features.nodes import prune  # noqa: F401  # MOVED
