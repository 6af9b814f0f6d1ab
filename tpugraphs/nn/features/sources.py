"""Moved to `cache.py`."""

from tpugraphs.nn.features.cache import Graphs  # noqa: F401  # MOVED
from tpugraphs.nn.features.cache import examples_of  # noqa: F401  # MOVED
from tpugraphs.nn.features.cache import sources  # noqa: F401  # MOVED
