"""Refitting is in `fitting.py`."""

from tpugraphs.profiler.timing.fitting import log_error_std as scatter  # noqa: F401  # MOVED
from tpugraphs.profiler.timing.fitting import log_errors  # noqa: F401  # MOVED
from tpugraphs.profiler.timing.fitting import refit_rates as refitted  # noqa: F401  # MOVED
