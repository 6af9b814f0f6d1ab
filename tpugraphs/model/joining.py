"""Temporary re-exports."""

from tpugraphs.model.cost_model import ensemble  # noqa: F401  # MOVED
