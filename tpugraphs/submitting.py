"""Ranking every graph of a split into a Kaggle submission."""

from collections.abc import Iterator, Mapping

from tpugraphs.display import counted, some_names
from tpugraphs.errors import InputError
from tpugraphs.graph.graphs import Kind
from tpugraphs.graph.ordering import ranking
from tpugraphs.io.atomic import PathLike
from tpugraphs.io.collections import KAGGLE_COLLECTIONS, check_collection
from tpugraphs.io.dataset import Dataset
from tpugraphs.io.npz import read_npz
from tpugraphs.io.submission import TILE_LENGTH, Row, write_rows
from tpugraphs.models.cost_model import CostModel, model_or_shipped
from tpugraphs.progress import log, track


def write_submission(
    model: CostModel | Mapping[str, CostModel],
    data: Dataset | PathLike,
    path: PathLike,
    *,
    split: str = "test",
    search_prior: bool = True,
) -> dict[str, str]:
    """Write a row for every graph of `split`, and return how each collection was ranked, in words.

    `model` may be one for each collection; those left out get the shipped weights. `search_prior` applies to
    the `default` collections alone. A bad file stops the whole submission, and leaves `path` as it was.
    """
    data = data if isinstance(data, Dataset) else Dataset(data)
    models = {check_collection(name): it for name, it in model.items()} if isinstance(model, Mapping) else {}
    files = {name: found for name in data.collections if (found := data.files(name, split))}
    if files.keys() & set(KAGGLE_COLLECTIONS):
        files = {name: found for name, found in files.items() if name in KAGGLE_COLLECTIONS}
        for name in KAGGLE_COLLECTIONS:
            if name not in files:
                log.warning(
                    "There are no %s graphs of %s, so it has no rows; Kaggle needs all five collections",
                    split,
                    name,
                )
    if not files:
        raise InputError(f"{data.root}: there are no {split} graphs")
    accounts = {}
    seen: dict[str, list[str]] = {}

    def rows() -> Iterator[Row]:
        for name, paths in files.items():
            chosen = model_or_shipped(models.get(name) if isinstance(model, Mapping) else model)
            kind: Kind = "tile" if name.startswith("tile") else "layout"
            prior = search_prior and name.endswith(":default")
            accounts[name] = (
                f"{counted(len(paths), 'graph')}, {_weights(chosen, kind, name)}" + ", with the search prior" * prior
            )
            for file in track(paths, f"Ranking {name}", len(paths)):
                graph = read_npz(file)
                if graph.kind != kind:
                    raise InputError(f"{file}: this is a {graph.kind} graph, in the folder of {name}")
                if overlap := chosen.overlap(graph):
                    seen.setdefault(overlap, []).append(graph.name)
                order = ranking(graph, chosen.predict(graph, search_prior=prior))
                yield Row(name, graph.name, order[:TILE_LENGTH] if kind == "tile" else order)

    write_rows(rows(), path)
    for overlap, names in seen.items():
        log.warning("Warning: not an unseen graph, as it %s: %s", overlap, some_names(names))
    return accounts


def _weights(model: CostModel, kind: Kind, collection: str) -> str:
    ranker = model._run.rankers[kind]
    weights = f"{kind} weights ({ranker.arch})"
    if ranker.provenance.trained_on and collection not in ranker.provenance.collections and kind == "layout":
        weights = f"general {weights}, which never saw this collection"
    return f"the shipped {weights}" if ranker.shipped else f"the run's {weights}"
