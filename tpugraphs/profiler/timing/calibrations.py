"""The record of a calibration is in `chips.py`."""

from tpugraphs.profiler.timing.chips import Calibration  # noqa: F401  # MOVED
from tpugraphs.profiler.timing.chips import ErrorComparison as Error  # noqa: F401  # MOVED
