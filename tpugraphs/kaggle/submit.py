"""Ranking every graph of a split into a Kaggle submission."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from tpugraphs._base.atomic import PathLike
from tpugraphs._base.display import counted, some_names
from tpugraphs._base.errors import InputError, check_flags
from tpugraphs._base.outputs import check_outputs
from tpugraphs._base.progress import log, track
from tpugraphs.data.collections import COLLECTIONS, KAGGLE_COLLECTIONS, check_collection, check_placed, is_searched
from tpugraphs.data.dataset import Dataset
from tpugraphs.data.folders import original_name
from tpugraphs.data.npz import read_npz
from tpugraphs.evaluation.metrics import TILE_LENGTH
from tpugraphs.evaluation.predictors import (
    Predictor,
    check_predictor,
    check_scores,
    how_ranked,
    overlap_of,
    scores_of,
    submits_with_prior,
)
from tpugraphs.graph.graphs import Graph
from tpugraphs.graph.ordering import ranking
from tpugraphs.kaggle.submission_csv import Row, kaggles_lack, kind_of, write_rows
from tpugraphs.model.loading import load_model

_ID_STARTS = tuple(f"{collection}:" for collection in COLLECTIONS)


def write_submission(
    model: Predictor | Mapping[str, Predictor | ArrayLike],
    data: Dataset | PathLike,
    path: PathLike,
    *,
    split: str = "test",
    search_prior: bool = True,
) -> dict[str, str]:
    """Write a row for every graph of `split`, and return how each collection was ranked, in words.

    `model` is anything with `predict(graph)`, or a dict. A dict has a model for each collection, and those left
    out get the shipped weights. Or it has the scores for each ID, such as "tile:xla:NAME", of every collection
    that it has no model for. `search_prior` applies to the `default` collections alone. A bad file stops the
    whole submission, and leaves `path` as it was.
    """
    check_flags(search_prior=search_prior)
    files = _files(data if isinstance(data, Dataset) else Dataset(data), split)
    check_outputs([path], (file for paths in files.values() for file in paths))
    models = _models(model, files)
    priors = {name: search_prior and submits_with_prior(models[name], name) for name in files}
    seen: dict[str, list[str]] = {}

    def rows() -> Iterator[Row]:
        for name, paths in files.items():
            for file in track(paths, f"Ranking {name}", len(paths)):
                graph = read_npz(file)
                check_placed(file, graph.kind)
                if overlap := overlap_of(models[name], graph):
                    seen.setdefault(overlap, []).append(graph.name)
                order = ranking(graph, scores_of(models[name], graph, priors[name]))
                yield Row(name, graph.name, order[:TILE_LENGTH] if graph.kind == "tile" else order)

    write_rows(rows(), path)
    for overlap, names in seen.items():
        log.warning("Warning: not an unseen graph, as it %s: %s", overlap, some_names(names))
    accounts = {
        name: f"{counted(len(paths), 'graph')}, {_account(models[name], name)}" for name, paths in files.items()
    }
    for name in filter(is_searched, files if search_prior else ()):
        if not isinstance(models[name], _GivenScores):
            accounts[name] += f", {how_ranked(models[name], name)}"
            if not priors[name]:
                log.warning("%s is ranked without the search prior: %s", name, accounts[name])
    counts = {name: len(paths) for name, paths in files.items()}
    if split == "test" and counts.keys() & set(KAGGLE_COLLECTIONS) and (lack := kaggles_lack(counts)):
        log.warning("Kaggle would reject this submission: %s", lack)
    return accounts


def _files(data: Dataset, split: str) -> dict[str, list[Path]]:
    """The files to rank, by collection. Beside any of Kaggle's collections, the others are left out."""
    files = {name: found for name in data.collections if (found := data.files(name, split))}
    if not files:
        raise InputError(f"{data.root}: there are no {split} graphs")
    if files.keys() & set(KAGGLE_COLLECTIONS):
        files = {name: found for name, found in files.items() if name in KAGGLE_COLLECTIONS}
    for file in (file for found in files.values() for file in found):
        if not file.stem.isprintable():
            raise InputError(f"{file}: the name is not printable UTF-8 text, so it cannot be an ID; rename the file")
        if (original := original_name(file.stem)) != file.stem:
            raise InputError(f"{file}: an ID has no space at its end, and no mark of a copy; name it {original}.npz")
    return files


class _GivenScores:
    def __init__(self, by_id: Mapping[str, ArrayLike], collection: str) -> None:
        self.by_id = by_id
        self.collection = collection

    def predict(self, graph: Graph) -> ArrayLike:
        key = f"{self.collection}:{graph.name}"
        return check_scores(self.by_id[key], graph, f"the scores of {key}")

    def account(self, kind: str, collection: str) -> str:
        return "the scores given"


def _models(given: Any, files: dict[str, list[Path]]) -> dict[str, Predictor]:
    """What ranks each collection."""
    if not isinstance(given, Mapping):
        given = dict.fromkeys(files, given)
    scores = {key: value for key, value in given.items() if isinstance(key, str) and key.startswith(_ID_STARTS)}
    named = {check_collection(key): value for key, value in given.items() if key not in scores}
    models = {name: check_predictor(model) for name, model in named.items() if model is not None}
    others = [name for name in files if name not in models]
    if scores:
        _check_ids(scores, [f"{name}:{file.stem}" for name in others for file in files[name]])
        return models | {name: _GivenScores(scores, name) for name in others}
    if others:
        models |= dict.fromkeys(others, load_model())
    return models


def _check_ids(scores: Mapping[str, ArrayLike], wanted: list[str]) -> None:
    if strangers := sorted(scores.keys() - set(wanted)):
        raise InputError(f"there are scores for {some_names(strangers)}, but no such graph is left to rank")
    if missing := [key for key in wanted if key not in scores]:
        raise InputError(f"there are no scores for {some_names(missing)}")


def _account(model: Predictor, collection: str) -> str:
    account = getattr(model, "account", None)
    return account(kind_of(collection), collection) if callable(account) else f"{type(model).__name__}.predict"
