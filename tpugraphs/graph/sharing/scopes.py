"""Moved to `dependencies.py`."""

from tpugraphs.graph.sharing.dependencies import NONE  # noqa: F401  # MOVED
from tpugraphs.graph.sharing.dependencies import Facets  # noqa: F401  # MOVED
