"""The table of TPUs is in `analytical/target.py`."""

from tpugraphs.analytical.target import Hardware  # noqa: F401  # MOVED
