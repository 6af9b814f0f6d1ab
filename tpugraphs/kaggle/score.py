"""Checking a submission against the graphs, and scoring it where they have labels.

Kaggle's sample submission, and tile rows padded with 0, are accepted with a note. With a part of the dataset, rows for
absent test graphs pass only if their names and their number are like Kaggle's.
"""

import math
import re
from collections import Counter
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from tpugraphs._base.atomic import PathLike
from tpugraphs._base.display import Displayed, Table, counted, some_names
from tpugraphs._base.errors import InputError, naming
from tpugraphs._base.progress import track
from tpugraphs.data.collections import KAGGLE_COLLECTIONS, KAGGLE_TEST_GRAPHS, SPLITS, check_placed, graph_name
from tpugraphs.data.dataset import Dataset
from tpugraphs.data.npz import read_npz
from tpugraphs.evaluation.metrics import TILE_LENGTH
from tpugraphs.evaluation.report import Report, Result
from tpugraphs.graph.graphs import Graph
from tpugraphs.kaggle.submission_csv import KAGGLE_ROWS, SAMPLE_LAYOUT_LENGTH, Row, kaggles_lack, read_rows

_KAGGLE_TEST_NAME = re.compile(r"[0-9a-f]{32}")
_REJECTED = "Kaggle would reject this"


@dataclass(frozen=True, repr=False)
class Verdict(Displayed):
    """What a submission with sound rows holds. A wrong row raises `InputError`."""

    rows: int
    absent: int
    report: Report
    notes: list[str]
    missing_collections: list[str]  # of Kaggle's five, in a submission of test graphs
    rejection: str | None  # why Kaggle would not take it

    def to_dict(self) -> dict[str, Any]:
        scored = len(self.report.graphs)
        counts = {
            "rows": self.rows,
            "checked": self.rows - self.absent,
            "absent": self.absent,
            "scored": scored,
            "missing_collections": self.missing_collections,
        }
        verdict = {"valid": self.rejection is None, "rejection": self.rejection}
        return {**verdict, **counts, **self.report.to_dict(), "notes": self.notes}

    def _tables(self) -> list[Table]:
        there = f"Kaggle's {KAGGLE_ROWS} rows are there" + ", going by their number" * bool(self.absent)
        title = f"{_REJECTED}: {self.rejection}." if self.rejection else f"{there}."
        checked, scored = self.rows - self.absent, len(self.report.graphs)
        counts = f"{counted(self.rows, 'row')}: {checked:,} checked against their graphs and sound, {scored:,} scored."
        tables = [replace(table, title=table.title.removesuffix(", plain scores")) for table in self.report._tables()]
        return [Table(title, notes=[counts, *self.notes]), *tables]


def score_submission(path: PathLike, data: Dataset, split: str | None = None) -> Verdict:
    """Check the rows against the graphs of `split`, or else of the split that has most of them."""
    rows = read_rows(path)
    split, own, others = _graphs_by_id(data, split, {row.id for row in rows})
    files = others | own
    found = [row for row in rows if row.id in files]
    absent = [row.id for row in rows if row.id not in files]
    counts = Counter(row.collection for row in rows)
    lack = kaggles_lack(counts)
    with naming(path):
        if not found:
            raise InputError(f"none of its graphs is in {data.root}: {some_names(absent)}")
        if split == "test":
            with naming(f"{_REJECTED}: {lack}") if lack else nullcontext():
                _check_test_ids(rows, counts, own, others)
    results, quirks = [], Counter[str]()
    for row in track(found, "Checking", len(found)):
        graph = read_npz(files[row.id])
        check_placed(files[row.id], graph.kind)
        with naming(path):
            if quirk := _check(row, graph):
                quirks[quirk] += 1
        if graph.labelled:
            results.append(_result(row, graph))

    notes = [f"{counted(count, 'row')}: {quirk}." for quirk, count in quirks.items()]
    if absent:
        notes.append(f"{counted(len(absent), 'row')} for graphs absent from {data.root}: {some_names(absent)}.")
    if len(found) > len(results):
        notes.append(f"{counted(len(found) - len(results), 'row')} for graphs without labels, so with no score.")
    if lacking := _lacking(rows, own):
        notes.append(f"There is no row for {some_names(lacking)}.")
    missing = [name for name in KAGGLE_COLLECTIONS if name not in counts] if split == "test" else []
    other_split = f"it ranks the {split} split, and not Kaggle's {KAGGLE_ROWS} rows of test graphs"
    rejection = lack if split == "test" else other_split
    return Verdict(len(rows), len(absent), Report(results), notes, missing, rejection)


def _graphs_by_id(data: Dataset, split: str | None, ids: set[str]) -> tuple[str, dict[str, Path], dict[str, Path]]:
    """The submission's split, its files, and those of the other splits that were searched."""
    by_split = {
        name: {
            f"{collection}:{graph_name(file)}": file
            for collection in data.collections
            for file in data.files(collection, name)
        }
        for name in ([split] if split else reversed(SPLITS))
    }
    split = max(by_split, key=lambda name: len(ids & by_split[name].keys()))
    own = by_split.pop(split)
    return split, own, {key: file for files in by_split.values() for key, file in files.items()}


def _lacking(rows: list[Row], files: dict[str, Path]) -> list[str]:
    listed = {row.id for row in rows}
    return [key for key in files if key not in listed and key.startswith(KAGGLE_COLLECTIONS)]


def _check_test_ids(rows: list[Row], counts: Counter[str], files: dict[str, Path], others: dict[str, Path]) -> None:
    """Users may hold a part of the dataset. A row without a graph passes only if it can be one of Kaggle's."""
    strangers = [row for row in rows if row.id not in files]
    if wrong := [row.id for row in strangers if row.id in others or not _KAGGLE_TEST_NAME.fullmatch(row.name)]:
        raise InputError(f"Kaggle takes test graphs alone, and there is no test graph {some_names(wrong)}")
    if lacking := _lacking(rows, files):
        raise InputError(f"Kaggle needs a row for every test graph, and there is none for {some_names(lacking)}")
    for collection in dict.fromkeys(row.collection for row in strangers):
        if counts[collection] != (expected := KAGGLE_TEST_GRAPHS.get(collection, 0)):
            unknown = some_names([row.id for row in strangers if row.collection == collection])
            raise InputError(
                f"there is no test graph {unknown} here, and {collection} has "
                f"{counted(counts[collection], 'row')} where Kaggle has {expected}"
            )


def _check(row: Row, graph: Graph) -> str | None:
    """Refuse a wrong row. Returns what is odd about one that Kaggle accepts."""
    listed, count = len(row.configs), graph.num_configs
    if graph.kind == "tile" and count < listed == TILE_LENGTH and row.is_permutation:
        return "five indices for a kernel with fewer configs, as in Kaggle's sample; the extra ones are ignored"
    if graph.kind == "layout" and listed == SAMPLE_LAYOUT_LENGTH == count - 1 and row.is_permutation:
        return "1,000 indices for a graph with 1,001 configs, as in Kaggle's sample; the last one counts as slowest"
    if row.configs.max() >= count:
        raise InputError(f"{row.id} lists config {row.configs.max()}, but the configs are 0 to {count - 1}")
    needed = min(TILE_LENGTH, count) if graph.kind == "tile" else count
    if listed < needed:
        raise InputError(f"{row.id} lists {counted(listed, 'config')}, but needs {needed:,}")
    if row.padded:
        return "a kernel's configs are padded with 0, as the organisers' baseline does; the padding is ignored"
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
    unknown: dict[str, Any] = dict.fromkeys(("tau", "submitted_tau", "plain_tau", "pair_accuracy"), math.nan)
    return replace(result, slowdown=known, slowdown_by_program=known, undefined_taus=0, **unknown)
