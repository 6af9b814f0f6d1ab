"""Commands that train."""

import os
import tempfile
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import tpugraphs as tg
from tpugraphs._base.display import Table
from tpugraphs._base.errors import InputError
from tpugraphs.cli.imports import Imports
from tpugraphs.cli.options import Data, Json, SearchPrior, emit
from tpugraphs.cli.training_flags import training_flags
from tpugraphs.data.collections import CORPUS, check_collection


@training_flags()
def train(
    out: Annotated[Path, Option(metavar="RUN", help="The folder to write.")],
    collections: Annotated[list[str] | None, Argument(metavar="[COLLECTION]...", help="Default: all found.")] = None,
    data: Data = None,
    imports: Imports = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Train on the train splits, and select weights on the valid splits."""
    from tpugraphs.model.folders import writes_files

    dataset = tg.Dataset(data)
    names = list(dict.fromkeys(map(check_collection, collections or dataset.collections)))
    if empty := [name for name in collections or () if not dataset.files(name, "train")]:
        raise InputError(f"{dataset.root}: there are no train graphs of {empty[0]}")
    graphs, valid = ([file for name in names for file in dataset.files(name, split)] for split in ("train", "valid"))
    model = tg.train(graphs, valid=valid, out=out, **options)
    if writes_files():
        weights = {kind: ensemble.summary for kind, ensemble in model.ensembles.items()}
        emit(Table(f"Saved {out}", rows=list(weights.items())), {"run": str(out), "weights": weights}, as_json)


@training_flags()
def crossval(
    targets: Annotated[list[str], Argument(metavar="COLLECTION|FILE...", help="A collection means its train split.")],
    data: Data = None,
    by: Annotated[str, Option(help="program, or graph to leave out one graph at a time.")] = "program",
    folds: Annotated[int, Option(help="The most folds, by program.")] = 5,
    valid: Annotated[
        list[str] | None,
        Option(metavar="COLLECTION|FILE", help="Graphs that select the weights. A collection means its valid split."),
    ] = None,
    imports: Imports = None,
    search_prior: SearchPrior = False,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Keep each fold's run here, and the scores as predictions.parquet.")
    ] = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Judge each graph with weights trained on the others."""
    from tpugraphs.model.folders import writes_files

    graphs, selecting = _sources(targets, data, "train"), _sources(valid or [], data, "valid")
    report = tg.crossval(graphs, by=by, folds=folds, search_prior=search_prior, valid=selecting, out=out, **options)
    if writes_files():
        emit(report, report.to_dict(), as_json)


def _sources(targets: list[str], data: Path | None, split: str) -> list[Any]:
    from tpugraphs.cli.paths import files_of, sources_in

    return sources_in(files_of(targets, data, usual=[split]))


def demo(
    out: Annotated[Path | None, Option(metavar="DIR", help="Default: a new temporary folder.")] = None,
    as_json: Json = False,
) -> None:
    """Train, evaluate, rank and submit on a few small programs that come with the package."""
    from tpugraphs._base.atomic import as_path
    from tpugraphs.cli.ranking import Runtimes, best_configs
    from tpugraphs.data.dataset import DEMO_DATA

    folder = as_path(out) if out else Path(tempfile.mkdtemp(prefix="tpugraphs-demo-"))
    if os.path.lexists(folder / "submission.csv"):
        raise InputError(f"{folder}: it holds a submission.csv, which the demo's would replace; choose another --out")
    data = tg.Dataset(DEMO_DATA)
    model = tg.train(data.graphs(CORPUS, "train"), steps=400, out=folder / "run")
    unseen = data.graphs(CORPUS, "valid")
    report = tg.evaluate(model, unseen)
    graph = unseen[0]
    scores = model.predict(graph)
    best, facts = best_configs(model, graph, scores, top=5, predicted=Runtimes.of(model, graph, scores))
    tg.write_submission(model, data, folder / "submission.csv", split="valid")
    shown = [
        "The graphs below are of families that training never saw.",
        report,
        best,
        Table(f"Wrote the run to {folder / 'run'} and a submission to {folder / 'submission.csv'}"),
    ]
    emit("\n\n".join(map(str, shown)), {"report": report.to_dict(), "rank": facts, "out": str(folder)}, as_json)
