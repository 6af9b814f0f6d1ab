"""What all plots share is in style.py."""

from tpugraphs.plots.style import percent_labels  # noqa: F401  # MOVED
