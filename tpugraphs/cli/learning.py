"""Commands that train."""

import ast
import json
import os
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import tpugraphs as tg
from tpugraphs.cli.imports import Imports, architecture
from tpugraphs.cli.options import Data, Json, SearchPrior, Seed, emit
from tpugraphs.display import Table
from tpugraphs.errors import InputError
from tpugraphs.io.collections import CORPUS, check_collection

Arch = Annotated[
    str | None,
    Option(
        metavar="NAME|MODULE:CLASS",
        help="An architecture, or your own PyG module. Default: that of --init, else that of the shipped weights.",
    ),
]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="NAME=VALUE", help="A setting of the architecture, as in width=16.")
]
Steps = Annotated[int | None, Option(metavar="N", help="Default: by the amount of data.")]
Loss = Annotated[str, Option(metavar="NAME", help="pairwise, listmle or hinge.")]
ByArchitecture = Annotated[float | None, Option(help="Default: by the architecture.")]
ConfigsAStep = Annotated[int | None, Option(metavar="N", help="For each graph. Default: by the architecture.")]
Patience = Annotated[int | None, Option(metavar="N", help="Stop after N validations in a row with no gain.")]
Init = Annotated[
    str | None,
    Option(metavar="RUN", help="A run to fine-tune, `shipped` or `scratch`. Default: scratch."),
]
Device = Annotated[str, Option(metavar="NAME", help="auto, cpu, cuda or cuda:N.")]
Resume = Annotated[bool, Option("--resume", help="Continue from the last checkpoint.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace a run that is already there.")]
SkipBad = Annotated[bool, Option("--skip-bad", help="Train without the files that cannot be read.")]
KeepDamaged = Annotated[bool, Option("--keep-damaged", help="Keep the graphs whose runtimes seem damaged.")]


def settings_of(assignments: list[str] | None) -> dict[str, Any]:
    """A value is a Python literal or JSON, and else text."""
    settings = {}
    for assignment in assignments or ():
        name, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals or not name:
            raise InputError(f"--set {assignment} is not NAME=VALUE, as in width=16")
        settings[name] = text
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError):
                settings[name] = parse(text)
    return settings


def train(
    out: Annotated[Path, Option(metavar="RUN", help="The folder to write.")],
    collections: Annotated[list[str] | None, Argument(metavar="[COLLECTION]...", help="Default: all found.")] = None,
    data: Data = None,
    arch: Arch = None,
    settings: Settings = None,
    imports: Imports = None,
    steps: Steps = None,
    seed: Seed = 0,
    loss: Loss = "pairwise",
    learning_rate: ByArchitecture = None,
    weight_decay: ByArchitecture = None,
    configs_a_step: ConfigsAStep = None,
    patience: Patience = None,
    init: Init = None,
    device: Device = "auto",
    resume: Resume = False,
    overwrite: Overwrite = False,
    skip_bad: SkipBad = False,
    keep_damaged: KeepDamaged = False,
    as_json: Json = False,
) -> None:
    """Train on the train splits, and select weights on the valid splits."""
    from tpugraphs.model.folders import writes_files

    dataset = tg.Dataset(data)
    names = list(dict.fromkeys(map(check_collection, collections or dataset.collections)))
    if empty := [name for name in collections or () if not dataset.files(name, "train")]:
        raise InputError(f"{dataset.root}: there are no train graphs of {empty[0]}")
    graphs, valid = ([file for name in names for file in dataset.files(name, split)] for split in ("train", "valid"))
    model = tg.train(
        graphs, valid=valid, arch=architecture(arch), settings=settings_of(settings), seed=seed, steps=steps, loss=loss,
        learning_rate=learning_rate, weight_decay=weight_decay, configs_a_step=configs_a_step, patience=patience,
        init=init, device=device, out=out, resume=resume, overwrite=overwrite, skip_bad=skip_bad,
        keep_damaged=keep_damaged,
    )  # fmt: skip
    if writes_files():
        weights = {kind: ensemble.summary for kind, ensemble in model.ensembles.items()}
        emit(Table(f"Saved {out}", rows=list(weights.items())), {"run": str(out), "weights": weights}, as_json)


def crossval(
    targets: Annotated[list[str], Argument(metavar="COLLECTION|FILE...", help="A collection means its train split.")],
    data: Data = None,
    by: Annotated[str, Option(help="program, or graph to leave out one graph at a time.")] = "program",
    folds: Annotated[int, Option(help="The most folds, by program.")] = 5,
    valid: Annotated[
        list[str] | None,
        Option(metavar="COLLECTION|FILE", help="Graphs that select the weights. A collection means its valid split."),
    ] = None,
    arch: Arch = None,
    settings: Settings = None,
    imports: Imports = None,
    search_prior: SearchPrior = False,
    steps: Steps = None,
    seed: Seed = 0,
    loss: Loss = "pairwise",
    learning_rate: ByArchitecture = None,
    weight_decay: ByArchitecture = None,
    configs_a_step: ConfigsAStep = None,
    patience: Patience = None,
    init: Init = None,
    device: Device = "auto",
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Keep each fold's run here, and the scores as predictions.parquet.")
    ] = None,
    resume: Resume = False,
    overwrite: Overwrite = False,
    skip_bad: SkipBad = False,
    keep_damaged: KeepDamaged = False,
    as_json: Json = False,
) -> None:
    """Judge each graph with weights trained on the others."""
    from tpugraphs.model.folders import writes_files

    report = tg.crossval(
        _sources(targets, data, "train"), by=by, folds=folds, search_prior=search_prior,
        valid=_sources(valid or [], data, "valid"), arch=architecture(arch), settings=settings_of(settings), seed=seed,
        steps=steps, loss=loss, learning_rate=learning_rate, weight_decay=weight_decay, configs_a_step=configs_a_step,
        patience=patience, init=init, device=device, out=out, resume=resume, overwrite=overwrite, skip_bad=skip_bad,
        keep_damaged=keep_damaged,
    )  # fmt: skip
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
    from tpugraphs.cli.ranking import Runtimes, best_configs
    from tpugraphs.io.atomic import as_path
    from tpugraphs.io.dataset import DEMO_DATA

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
