"""Commands that train."""

import tempfile
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import tpugraphs as tg
from tpugraphs.cli.options import Data, Json, SearchPrior, Seed, emit
from tpugraphs.display import Table
from tpugraphs.errors import InputError
from tpugraphs.io.collections import CORPUS, check_collection

Arch = Annotated[str, Option(metavar="NAME", help="tables, sage, trees, analytic or random.")]
Steps = Annotated[int | None, Option(metavar="N", help="Default: by the number of graphs.")]
Loss = Annotated[str, Option(metavar="NAME", help="pairwise or listmle.")]
Init = Annotated[
    str | None,
    Option(
        metavar="RUN",
        help="A run to fine-tune, `shipped` or `scratch`. Default: weights pre-trained on estimates.",
    ),
]
Device = Annotated[str, Option(metavar="NAME", help="auto, cpu or cuda.")]


def train(
    out: Annotated[Path, Option(metavar="RUN", help="The folder to write.")],
    collections: Annotated[list[str] | None, Argument(metavar="[COLLECTION]...", help="Default: all found.")] = None,
    data: Data = None,
    arch: Arch = "tables",
    steps: Steps = None,
    seed: Seed = 0,
    loss: Loss = "pairwise",
    learning_rate: Annotated[float | None, Option(help="Default: by the architecture.")] = None,
    init: Init = None,
    device: Device = "auto",
    resume: Annotated[bool, Option("--resume", help="Continue the run from its last checkpoint.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace a run that is already there.")] = False,
    skip_bad: Annotated[bool, Option("--skip-bad", help="Train without the files that cannot be read.")] = False,
    as_json: Json = False,
) -> None:
    """Train on the train splits, and select weights on the valid splits."""
    dataset = tg.Dataset(data)
    names = list(dict.fromkeys(map(check_collection, collections or dataset.collections)))
    if empty := [name for name in collections or () if not dataset.files(name, "train")]:
        raise InputError(f"{dataset.root}: there are no train graphs of {empty[0]}")
    graphs, valid = ([file for name in names for file in dataset.files(name, split)] for split in ("train", "valid"))
    model = tg.train(
        graphs, valid=valid, arch=arch, seed=seed, steps=steps, loss=loss, learning_rate=learning_rate,
        init=init, device=device, out=out, resume=resume, overwrite=overwrite, skip_bad=skip_bad,
    )  # fmt: skip
    from tpugraphs.models.processes import writes_files

    if writes_files():
        weights = {kind: ranker.summary for kind, ranker in model._run.rankers.items()}
        emit(Table(f"Saved {out}", rows=list(weights.items())), {"run": str(out), "weights": weights}, as_json)


def crossval(
    targets: Annotated[list[str], Argument(metavar="COLLECTION|FILE...", help="A collection means its train split.")],
    data: Data = None,
    by: Annotated[str, Option(help="program, or graph to leave out one graph at a time.")] = "program",
    folds: Annotated[int, Option(help="The most folds, by program.")] = 5,
    arch: Arch = "tables",
    search_prior: SearchPrior = False,
    steps: Steps = None,
    seed: Seed = 0,
    loss: Loss = "pairwise",
    init: Init = None,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Judge each graph with weights trained on the others."""
    from tpugraphs.cli.paths import sources_in

    paths = []
    for target in targets:
        if not target.startswith(("layout:", "tile:")):
            paths.append(Path(target))
        elif files := tg.Dataset(data).files(target, "train"):
            paths += files
        else:
            raise InputError(f"{tg.Dataset(data).root}: there are no train graphs of {target}")
    report = tg.crossval(
        sources_in(paths), by=by, folds=folds, search_prior=search_prior, arch=arch, seed=seed, steps=steps,
        loss=loss, init=init, device=device,
    )  # fmt: skip
    emit(report, report.to_dict(), as_json)


def demo(
    out: Annotated[Path | None, Option(metavar="DIR", help="Default: a new temporary folder.")] = None,
    as_json: Json = False,
) -> None:
    """Train, evaluate, rank and submit on a few small programs that come with the package."""
    from tpugraphs.cli.ranking import best_configs
    from tpugraphs.io.dataset import DEMO_DATA

    folder = out.expanduser() if out else Path(tempfile.mkdtemp(prefix="tpugraphs-demo-"))
    data = tg.Dataset(DEMO_DATA)
    # The pre-trained weights have seen these programs, so the demo starts without them.
    model = tg.train(data.graphs(CORPUS, "train"), init="scratch", steps=400, out=folder / "run")
    unseen = data.graphs(CORPUS, "valid")
    report = tg.evaluate(model, unseen)
    best, facts = best_configs(unseen[0], model.predict(unseen[0]), top=5)
    tg.write_submission(model, data, folder / "submission.csv", split="valid")
    shown = [
        "The graphs below are of families that training never saw.",
        report,
        best,
        Table(f"Wrote the run to {folder / 'run'} and a submission to {folder / 'submission.csv'}"),
    ]
    emit("\n\n".join(map(str, shown)), {"report": report.to_dict(), "rank": facts, "out": str(folder)}, as_json)
