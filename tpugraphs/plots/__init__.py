"""Plots. Each function draws on `ax`, or on a new figure, and returns the matplotlib figure."""

from tpugraphs.plots.graphs import knob_effects, neighbourhood, runtimes
from tpugraphs.plots.page import write_report
from tpugraphs.plots.profiles import profile
from tpugraphs.plots.results import explanation, ranks, top_k, training, tuning
from tpugraphs.plots.rooflines import roofline
from tpugraphs.plots.tensors import layout, tile

__all__ = [
    "explanation",
    "knob_effects",
    "layout",
    "neighbourhood",
    "profile",
    "ranks",
    "roofline",
    "runtimes",
    "tile",
    "top_k",
    "training",
    "tuning",
    "write_report",
]
