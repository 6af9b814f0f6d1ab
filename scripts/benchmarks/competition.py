"""`compete` on a simulated dataset of the real one's size, and whether its defaults train enough."""

import shutil
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import tpugraphs as tg
from scripts.benchmarks.datasets import generate
from scripts.benchmarks.measure import fresh_process
from scripts.results.contenders import tau
from scripts.results.recipes import markdown
from tpugraphs.data.collections import KAGGLE_COLLECTIONS
from tpugraphs.kaggle.compete.budget import Budget
from tpugraphs.kaggle.compete.pacing import Pace
from tpugraphs.kaggle.compete.stages import SHARED_STAGE, Stage, plan_stages
from tpugraphs.kaggle.compete.validation import sample_configs
from tpugraphs.kaggle.score import score_submission
from tpugraphs.model.competition_folder import folder_name
from tpugraphs.training.data import read_examples
from tpugraphs.training.distributed import DistributedContext
from tpugraphs.training.options import Options

_CORES = 2
_EVALUATED = ("layout:xla:default", "layout:nlp:default")
_TRIAL_SECONDS = 20


def compete(root: Path, scale: float) -> Iterator[str]:
    """Time `compete` with every default, from the files to a checked submission.

    Args:
        root: The folder of the simulated dataset and its runs.
        scale: The fraction of the full size to generate, above 0 and at most 1.
    """
    generate(root, scale)
    data = tg.Dataset(root)
    out = root / "compete"
    shutil.rmtree(out, ignore_errors=True)
    flags = ["--data", root, "--out", out, "--no-download", "--device", "cpu"]
    finished = fresh_process("-m", "tpugraphs", "compete", *flags, cores=_CORES)
    verdict = score_submission(out / "submission.csv", data, "test")
    assert not verdict.missing_collections
    tile, *layouts = (len(data.files(collection, "train")) for collection in KAGGLE_COLLECTIONS)
    yield finished.printed
    yield (
        f"compete on simulated files, from {sum(layouts):,} layout graphs and {tile:,} kernels to train on to "
        f"a valid submission of {verdict.rows:,} rows, in a fresh process with an empty cache on {_CORES} cores, "
        f"with torch on one thread: {finished.seconds / 60:.1f} minutes by the clock, "
        f"{finished.processor_seconds / 60:.1f} of processor time, and "
        f"{finished.peak_mb:,.0f} MB at the peak, workers included\n"
    )


def _stages(data: tg.Dataset, collections: list[str], options: Options) -> dict[str, Stage]:
    files = [file for name in collections for file in data.files(name, "train")]
    examples, _ = read_examples(files, options, DistributedContext.join("cpu"))
    return {stage.name: stage for stage in plan_stages(examples, [], None, options)}


def _taus(data: tg.Dataset, collection: str, models: list[tg.CostModel]) -> list[str]:
    graphs = [graph.select(sample_configs(graph)) for graph in data.graphs(collection, "valid")]
    return [f"{np.mean([tau(model, graph) for graph in graphs]):.3f}" for model in models]


def _budget(root: Path) -> Budget:
    if not (budget := Budget.read(root / "compete")):
        raise SystemExit("run the part `compete` first")
    return budget


def twice(root: Path) -> Iterator[str]:
    """Compare seed 0 of `compete` with a run that has twice the steps in each stage.

    Args:
        root: The folder of the simulated dataset and its runs.
    """
    data = tg.Dataset(root)
    budget = _budget(root)
    out = root / "twice"
    stages = _stages(data, list(KAGGLE_COLLECTIONS[1:]), Options(arch="gnn"))
    names = list(map(folder_name, _EVALUATED))
    for name in (SHARED_STAGE, *names):
        stages[name].train(out, 0, 2 * budget.steps[name], DistributedContext.join("cpu"))
    rows = []
    for collection, name in zip(_EVALUATED, names, strict=True):
        runs = [
            [tg.load_model(stages[each].folder(top, 0)) for each in (SHARED_STAGE, name)]
            for top in (root / "compete", out)
        ]
        steps = [" + ".join(str(model.metrics[-1]["step"]) for model in run) for run in runs]
        models = [own for _, own in runs]
        rows.append([collection, *steps, *_taus(data, collection, [tg.train([], arch="physical"), *models])])
    headers = ["", "steps", "twice the steps", "physical", "gnn", "gnn, twice the steps"]
    yield f"Tau without the search prior on the valid split, with simulated labels.\n\n{markdown(headers, rows)}"


def sage(root: Path) -> Iterator[str]:
    """Train and evaluate `sage` in the time that `compete` planned for one seed of a collection.

    That is the time of the collection's own stage, plus its graphs' share of the shared stage.

    Args:
        root: The folder of the simulated dataset and its runs.
    """
    data = tg.Dataset(root)
    budget = _budget(root)
    processes = DistributedContext.join("cpu")
    rows = []
    layouts = sum(len(data.files(name, "train")) for name in KAGGLE_COLLECTIONS[1:])
    for collection in _EVALUATED:
        (stage,) = _stages(data, [collection], Options(arch="sage", settings={"width": 64})).values()
        seconds = budget.seconds[stage.name] + budget.seconds[SHARED_STAGE] * len(stage.examples) / layouts
        shutil.rmtree(stage.folder(root / "sage", 0), ignore_errors=True)
        steps = round(seconds / Pace.of(stage, processes, _TRIAL_SECONDS).step)
        began = time.monotonic()
        model = stage.train(root / "sage", 0, steps, processes)
        minutes = [f"{spent / 60:.1f}" for spent in (seconds, time.monotonic() - began)]
        rows.append([collection, *minutes, steps, *_taus(data, collection, [model])])
    headers = ["", "minutes planned", "minutes taken", "steps", "sage"]
    yield f"Tau without the search prior on the valid split, with simulated labels.\n\n{markdown(headers, rows)}"
