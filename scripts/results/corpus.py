"""Ranking the corpus's held-out programs, by the compiler's estimates or by simulated rules."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

import tpugraphs as tg
from scripts.results import attention, contenders, recipes
from scripts.results.contenders import Contender
from scripts.simulate.layout_rules import by_coins, by_rules

_STEPS = 2000
_DOT_HEAVY = ("attention", "transformer", "experts")


def _held_out_tau(
    contender: Contender, folder: Path, programs: Sequence[tg.Graph], held_out: Sequence[tg.Graph]
) -> str:
    rest = [program for program in programs if program not in held_out]
    models = [contender.train(folder, rest, seed, _STEPS) for seed in contender.seeds]
    return f"{np.mean([contenders.tau(model, program) for model in models for program in held_out]):.3f}"


def programs() -> list[tg.Graph]:
    """Return the whole corpus, sorted by name."""
    return [tg.load(file) for file in sorted(recipes.corpus_files(), key=lambda file: file.name)]


def dot_heavy(graphs: Sequence[tg.Graph]) -> list[tg.Graph]:
    """Return the programs of the families that are most like the `nlp` collections.

    Args:
        graphs: Programs of the corpus.
    """
    return [graph for graph in graphs if graph.name.startswith(_DOT_HEAVY)]


def corpus(data: tg.Dataset, work: Path) -> Iterator[str]:
    """Yield a table of each model's tau on held-out programs.

    Args:
        data: Not used, as the corpus is in the repository.
        work: Where runs are kept.
    """
    estimated = programs()
    simulated = [by_rules(program) for program in estimated]
    columns = {
        "estimates, every fourth program": (work / "corpus", estimated, estimated[::4]),
        "estimates, dot-heavy families": (work / "families", estimated, dot_heavy(estimated)),
        "simulated rules, every fourth program": (work / "rules", simulated, simulated[::4]),
    }
    rows = [[each.name, *(_held_out_tau(each, *column) for column in columns.values())] for each in contenders.ALL]
    yield f"Tau on held-out programs.\n\n{recipes.markdown(['', *columns], rows)}"


def own(data: tg.Dataset, work: Path) -> Iterator[str]:
    """Yield a table of the tau of a user's conv, with and without a user's column.

    Args:
        data: Not used, as the corpus is in the repository.
        work: Where runs are kept.
    """
    estimated = programs()
    by_label = {"rules": list(map(by_rules, estimated)), "coins": list(map(by_coins, estimated))}
    gat = Contender("GATv2", attention.SHARED, seeds=contenders.SEEDS)
    with_coins = Contender("GATv2 with the coins as a column", attention.WITH_COINS, seeds=contenders.SEEDS)
    evaluated = {"rules": (gat, contenders.PHYSICAL), "coins": (with_coins, gat, contenders.PHYSICAL)}
    rows = [
        [label, each.name, _held_out_tau(each, work / label, graphs, graphs[::4])]
        for label, graphs in by_label.items()
        for each in evaluated[label]
    ]
    yield f"Every fourth program is held out.\n\n{recipes.markdown(['simulated by', 'model', 'tau'], rows)}"
