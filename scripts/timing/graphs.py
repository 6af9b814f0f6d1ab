"""The graph of a program that is to be timed, and not ranked."""

import tempfile
import warnings
from pathlib import Path

import tpugraphs as tg


def graph_of(program, *args):
    """Return a program's graph, with one config.

    Args:
        program: A function, or the text of a module.
        *args: The function's arguments.
    """
    with warnings.catch_warnings(action="ignore"), tempfile.TemporaryDirectory() as folder:
        if callable(program):
            return tg.from_jax(program, *args, candidates=1)
        Path(folder, "module.txt").write_text(program)
        return tg.load(Path(folder, "module.txt"), candidates=1)
