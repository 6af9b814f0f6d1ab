"""The commands that train: `train`, `crossval` and `demo`."""

import os
import tempfile
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import tpugraphs as tg
from tpugraphs._base.display import Table
from tpugraphs._base.errors import InputError
from tpugraphs._base.paths import as_path
from tpugraphs.cli.imports import ImportsOption
from tpugraphs.cli.options import DataOption, DetailsOption, JsonOption, SearchPriorOption, ValidOption
from tpugraphs.cli.output import print_result
from tpugraphs.cli.training_flags import training_flags
from tpugraphs.data.collections import JAX_CORPUS, check_collection


@training_flags
def train(
    out: Annotated[Path, Option(metavar="RUN", help="The folder to save the run in.")],
    collections: Annotated[
        list[str] | None,
        Argument(metavar="COLLECTION", help="Collections such as tile:xla. Default: all in the dataset."),
    ] = None,
    data: DataOption = None,
    imports: ImportsOption = None,
    as_json: JsonOption = False,
    **options: Any,
) -> None:
    """Train a model on the dataset's train splits.

    The valid splits choose the checkpoint.
    """
    from tpugraphs.model.run_folder import is_main_process
    from tpugraphs.training.options import Options
    from tpugraphs.training.train import outcomes, train_with

    dataset = tg.Dataset(data)
    names = list(dict.fromkeys(map(check_collection, collections or dataset.collections)))
    for name in collections or ():
        if not dataset.files(name, "train"):
            raise InputError(f"{dataset.root}: there are no train graphs of {name}")
    train_files = [file for name in names for file in dataset.files(name, "train")]
    valid_files = [file for name in names for file in dataset.files(name, "valid")]
    model = train_with(train_files, Options(valid=valid_files, out=out, **options))
    if is_main_process():  # Under torchrun, only rank 0 prints.
        weights = {kind: ensemble.summary for kind, ensemble in model.ensembles.items()}
        table = Table(f"Saved {out}", rows=list(weights.items()), notes=outcomes(model))
        print_result([table], {"run": str(out), "weights": weights, "trainings": model.trainings}, as_json)


@training_flags
def crossval(
    targets: Annotated[list[str], Argument(metavar="COLLECTION|FILE", help="A collection means its train split.")],
    data: DataOption = None,
    by: Annotated[
        str, Option(help="program to keep each program's graphs in one fold, or graph to hold out one at a time.")
    ] = "program",
    folds: Annotated[int, Option(help="The largest number of folds, with --by program.")] = 5,
    valid: ValidOption = None,
    imports: ImportsOption = None,
    search_prior: SearchPriorOption = False,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Save each fold's run here, and the scores as predictions.parquet.")
    ] = None,
    details: DetailsOption = False,
    as_json: JsonOption = False,
    **options: Any,
) -> None:
    """Evaluate each graph with a model trained on the others."""
    from tpugraphs.data.graph_paths import find_graph_files, training_sources
    from tpugraphs.model.run_folder import is_main_process

    graphs = training_sources(find_graph_files(targets, data, default_splits=["train"]))
    valid_graphs = training_sources(find_graph_files(valid or [], data, default_splits=["valid"]))
    report = tg.crossval(graphs, by=by, folds=folds, search_prior=search_prior, valid=valid_graphs, out=out, **options)
    if is_main_process():  # Under torchrun, only rank 0 prints.
        print_result([report.with_details() if details else report], report.to_dict(), as_json)


def demo(
    out: Annotated[
        Path | None, Option(metavar="DIR", help="For the run and the submission. Default: a new temporary folder.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Train, evaluate, rank and submit on small bundled programs.

    Nothing is downloaded.
    """
    from tpugraphs.data.dataset import DEMO_DATA
    from tpugraphs.tuning.ranking_table import rank_configs

    folder = as_path(out) if out else Path(tempfile.mkdtemp(prefix="tpugraphs-demo-"))
    run = folder / "run"
    submission = folder / "submission.csv"
    if os.path.lexists(submission):
        raise InputError(f"{folder}: it holds a submission.csv, which the demo's would replace; choose another --out")

    data = tg.Dataset(DEMO_DATA)
    model = tg.train(data.graphs(JAX_CORPUS, "train"), steps=400, out=run)
    unseen = data.graphs(JAX_CORPUS, "valid")
    report = tg.evaluate(model, unseen)
    ranked = rank_configs(model, unseen[0], top=5)
    tg.write_submission(model, data, submission, split="valid")

    sections = [
        "The graphs below are of families that training never saw.",
        report,
        ranked,
        Table(f"Wrote the run to {run} and a submission to {submission}"),
    ]
    print_result(sections, {"report": report.to_dict(), "rank": ranked.to_dict(), "out": str(folder)}, as_json)
