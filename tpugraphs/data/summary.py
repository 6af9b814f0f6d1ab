"""The summary table of many graphs."""

from tpugraphs.data.export import summarise  # noqa: F401  # MOVED
