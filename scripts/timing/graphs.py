"""The graph of a program that is to be timed, and not ranked."""

import tempfile
import warnings
from pathlib import Path

import tpugraphs as tg


def graph_of(program, *args):
    """`program` is a function, or the text of a module."""
    with warnings.catch_warnings(action="ignore"), tempfile.TemporaryDirectory() as folder:
        if callable(program):
            return tg.from_jax(program, *args, candidates=1)
        Path(folder, "module.txt").write_text(program)
        return tg.load(Path(folder, "module.txt"), candidates=1)
