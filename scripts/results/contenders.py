"""The models that the results set side by side. Each run is kept in the work folder, and is trained only once."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

import tpugraphs as tg
from scripts.results import recipes
from tpugraphs.evaluation.metrics import graph_submitted_tau
from tpugraphs.model.registry import architecture
from tpugraphs.nn.network import GNN_FEATURES

Graphs = Sequence[tg.Graph | Path]
SEEDS = range(3)


@dataclass(frozen=True)
class Contender:
    name: str
    arch: str
    settings: dict[str, int] = field(default_factory=dict)
    learns: bool = True
    # Its steps for each of the others' steps, so that all see equally many layout graphs.
    step_factor: int = 1
    seeds: range = range(1)

    def train(self, folder: Path, graphs: Graphs, seed: int = 0, steps: int | None = None) -> tg.CostModel:
        """Train the model, or load its finished run.

        Args:
            folder: Where the run is kept.
            graphs: The graphs to train on.
            seed: The random seed.
            steps: The steps of a baseline, before `step_factor`. `gnn` always has its defaults, whatever its conv.
        """
        if not self.learns:
            return tg.train([], arch=self.arch)
        run = folder / f"{self.name.replace(' ', '-')}-{seed}"
        if (run / "run.json").exists():
            return tg.load_model(run)
        options = (
            {"steps": steps * self.step_factor}
            if steps and architecture(self.arch).features is not GNN_FEATURES
            else {}
        )
        options |= {"seed": seed, "device": "cpu", "out": run, "resume": True}
        return tg.train(graphs, arch=self.arch, settings=self.settings, **options)

    def layout_folds(self, work: Path, files: Sequence[Path], seed: int = 0) -> list[tg.CostModel]:
        """Return a model for each file, trained with that file held out.

        Args:
            work: Where runs are kept.
            files: The measured layout graphs.
            seed: The random seed.
        """
        rests = {file.stem: [other for other in files if other != file] for file in files}
        return [self.train(work / f"without-{name}", rest, seed) for name, rest in rests.items()]

    def tile_folds(self, work: Path, kernels: Sequence[tg.Graph], seed: int = 0) -> list[tg.CostModel]:
        """Return a model for each kernel, trained with that kernel held out.

        Args:
            work: Where runs are kept.
            kernels: The measured kernels.
            seed: The random seed.
        """
        rests = {kernel.name: [other for other in kernels if other is not kernel] for kernel in kernels}
        return [self.train(work / f"without-{name}", rest, seed) for name, rest in rests.items()]


GNN = Contender("gnn", "gnn", seeds=SEEDS)
NO_MESSAGES = Contender("gnn with no message passing", "gnn", {"layers": 0})
PHYSICAL = Contender("physical", "physical", learns=False)
SAGE = Contender("sage", "sage", {"width": 32}, step_factor=4)
ANALYTIC = Contender("analytic", "analytic", learns=False)
ALL = [GNN, NO_MESSAGES, PHYSICAL, SAGE, ANALYTIC]


def tau(model: tg.CostModel, graph: tg.Graph, search_prior: bool = False) -> float:
    """Return Kendall's tau, with ties broken as in a submission.

    Args:
        model: The model to evaluate.
        graph: A labelled graph.
        search_prior: Whether the scores include the search prior.
    """
    return graph_submitted_tau(graph, model.predict(graph, search_prior))


def table(title: str, columns: Sequence[object], rows: dict[str, Sequence[float]], form: str = ".3f") -> str:
    """Format a table with one row for each model, and a last column with its mean.

    Args:
        title: The text above the table.
        columns: The columns' headers.
        rows: Each model's figures, by name.
        form: The figures' format specification.
    """
    lines = [[name, *(format(value, form) for value in (*row, np.mean(row)))] for name, row in rows.items()]
    return f"{title}\n\n{recipes.markdown(['', *columns, 'mean'], lines)}"
