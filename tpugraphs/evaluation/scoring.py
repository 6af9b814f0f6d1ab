"""Checking a submission against the graphs, and scoring it where they have labels."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tpugraphs.display import Displayed, Table, counted, some_names
from tpugraphs.errors import InputError, naming
from tpugraphs.evaluation.report import Report, Result
from tpugraphs.graph.graphs import Graph
from tpugraphs.io.atomic import PathLike
from tpugraphs.io.collections import KAGGLE_COLLECTIONS, SPLITS
from tpugraphs.io.dataset import Dataset
from tpugraphs.io.npz import read_npz
from tpugraphs.io.submission import TILE_LENGTH, Row, read_rows
from tpugraphs.progress import track

_SAMPLE_LAYOUT_LENGTH = 1000


@dataclass(frozen=True, repr=False)
class Verdict(Displayed):
    """What a valid submission holds. An invalid one raises `InputError`."""

    rows: int
    absent: int
    report: Report
    notes: list[str]

    def to_dict(self) -> dict[str, Any]:
        scored = len(self.report.graphs)
        counts = {
            "rows": self.rows,
            "checked": self.rows - self.absent,
            "absent": self.absent,
            "scored": scored,
        }
        return {"valid": True, **counts, **self.report.to_dict(), "notes": self.notes}

    def _tables(self) -> list[Table]:
        checked, scored = self.rows - self.absent, len(self.report.graphs)
        title = f"Valid: {counted(self.rows, 'row')}, {checked:,} checked against their graphs, {scored:,} scored."
        tables = [replace(it, title=it.title.removesuffix(", plain scores")) for it in self.report._tables()]
        return [Table(title, notes=self.notes), *tables]


def score_submission(path: PathLike, data: Dataset, split: str | None = None) -> Verdict:
    """Look each row's graph up in `split`, or else in test, valid and train in turn."""
    rows = read_rows(path)
    files = {
        f"{collection}:{file.stem}": file
        for name in ([split] if split else SPLITS)
        for collection in data.collections
        for file in data.files(collection, name)
    }
    found = [row for row in rows if row.id in files]
    results, quirks = [], Counter[str]()
    for row in track(found, "Checking", len(found)):
        graph = read_npz(files[row.id])
        with naming(path):
            if quirk := _check(row, graph):
                quirks[quirk] += 1
        if graph.labelled:
            results.append(_result(row, graph))

    notes = [f"{counted(count, 'row')}: {quirk}." for quirk, count in quirks.items()]
    if absent := [row.id for row in rows if row.id not in files]:
        notes.append(f"{counted(len(absent), 'row')} for graphs that are absent from {data.root}.")
    if len(found) > len(results):
        notes.append(f"{counted(len(found) - len(results), 'row')} for graphs without labels, so with no score.")
    splits, listed = {files[row.id].parent.name for row in found}, {row.id for row in rows}
    wanted = (key for key, file in files.items() if file.parent.name in splits)
    if lacking := [key for key in wanted if key not in listed and key.startswith(KAGGLE_COLLECTIONS)]:
        if splits == {"test"}:
            raise InputError(
                f"{path}: Kaggle needs a row for every test graph, and there is none for {some_names(lacking)}"
            )
        notes.append(f"There is no row for {some_names(lacking)}.")
    if not found:
        raise InputError(f"{path}: none of its graphs is in {data.root}: {some_names(absent)}")
    return Verdict(len(rows), len(absent), Report(results), notes)


def _check(row: Row, graph: Graph) -> str | None:
    """Refuse a wrong row. Returns what is odd about one that Kaggle accepts."""
    listed, count = len(row.configs), graph.num_configs
    complete = row.configs.max() == listed - 1
    if graph.kind == "tile" and count < listed == TILE_LENGTH and complete:
        return "five indices for a kernel with fewer configs, as in Kaggle's sample; the extra ones are ignored"
    if graph.kind == "layout" and listed == _SAMPLE_LAYOUT_LENGTH == count - 1 and complete:
        return "1,000 indices for a graph with 1,001 configs, as in Kaggle's sample; the last one counts as slowest"
    if row.configs.max() >= count:
        raise InputError(f"{row.id} lists config {row.configs.max()}, but the configs are 0 to {count - 1}")
    needed = min(TILE_LENGTH, count) if graph.kind == "tile" else count
    if listed < needed:
        raise InputError(f"{row.id} lists {counted(listed, 'config')}, but needs {needed:,}")
    return "more than five indices for a kernel; Kaggle reads the first five" if listed > needed else None


def _result(row: Row, graph: Graph) -> Result:
    listed = row.configs[row.configs < graph.num_configs]
    scores = np.full(graph.num_configs, len(listed))
    scores[listed] = np.arange(len(listed))
    result = Result.of(graph, scores)
    if graph.kind == "layout" or len(listed) == graph.num_configs:
        return result
    # Five configs say nothing of the order of the rest.
    known = {k: value if k <= len(listed) else math.nan for k, value in result.slowdown.items()}
    return replace(result, tau=math.nan, pair_accuracy=math.nan, slowdown=known, undefined_taus=0)
