"""Several submissions as one, by the weighted mean of each config's rank."""

from collections.abc import Iterable, Sequence

import numpy as np

from tpugraphs._base.atomic import PathLike
from tpugraphs._base.display import counted, some_names
from tpugraphs._base.errors import InputError, wrong_kind
from tpugraphs._base.outputs import check_outputs
from tpugraphs.evaluation.metrics import TILE_LENGTH
from tpugraphs.kaggle.submission_csv import SAMPLE_LAYOUT_LENGTH, Row, read_rows, write_rows
from tpugraphs.model.ranks import shares_of


def blend(submissions: Sequence[PathLike], path: PathLike, *, weights: Sequence[float] | None = None) -> int:
    """Write the blend of submissions that have the same IDs, and return how many rows it has.

    A config that a tile row leaves out ranks just behind those that it lists. Where mean ranks tie, the
    submission with the most weight decides, and among equal weights the first. Unlike `score`, it also reads files
    with semicolons or tabs, lines above the header, and more columns.
    """
    if isinstance(submissions, str) or not isinstance(submissions, Iterable):
        raise wrong_kind("a list of submissions' paths", submissions)
    files = list(submissions)
    if len(files) < 2:
        raise InputError(f"a blend needs at least 2 submissions, not {len(files)}")
    shares = shares_of(weights, len(files), "submission")
    check_outputs([path], files)
    tables = [{row.id: row for row in read_rows(file, strict=False)} for file in files]
    for file, table in zip(files[1:], tables[1:], strict=True):
        _check_ids(files[0], tables[0], file, table)
        _check_ids(file, table, files[0], tables[0])
    write_rows((_blended([table[key] for table in tables], shares, files) for key in tables[0]), path)
    return len(tables[0])


def _check_ids(file: PathLike, table: dict[str, Row], other_file: PathLike, other: dict[str, Row]) -> None:
    if missing := [key for key in table if key not in other]:
        raise InputError(f"{other_file}: there is no row for {some_names(missing)}, which {file} has")


def _blended(rows: list[Row], shares: np.ndarray, files: list[PathLike]) -> Row:
    first = rows[0]
    configs = _tile_configs(rows, files) if first.kind == "tile" else _layout_configs(rows, files)
    ranks = np.array([_ranks(row.configs, configs) for row in rows])
    # Rounding lets means tie that are equal but for the order of their sums.
    means = (shares @ ranks).round(9)
    heaviest_first = np.argsort(-shares, kind="stable")
    order = configs[np.lexsort((*ranks[heaviest_first[::-1]], means))]
    return Row(first.collection, first.name, order[:TILE_LENGTH] if first.kind == "tile" else order)


def _ranks(listed: np.ndarray, configs: np.ndarray) -> np.ndarray:
    """The place in `listed` of each of the sorted `configs`.

    >>> _ranks(np.array([7, 9, 2]), np.array([2, 5, 7]))
    array([1, 2, 0])
    """
    known = listed[np.isin(listed, configs)]
    ranks = np.full(len(configs), len(known))
    ranks[np.searchsorted(configs, known)] = np.arange(len(known))
    return ranks


def _layout_configs(rows: list[Row], files: list[PathLike]) -> np.ndarray:
    """Every row must list all of the graph's configs, or be one short as in Kaggle's sample."""
    longest = max(range(len(rows)), key=lambda number: len(rows[number].configs))
    count = len(rows[longest].configs)
    for file, row in zip(files, rows, strict=True):
        listed = len(row.configs)
        if not row.is_permutation:
            missing = np.setdiff1d(np.arange(listed), row.configs)[0]
            raise InputError(f"{file}: {row.id} lists config {row.configs.max()} but not config {missing}")
        if listed != count and not listed == SAMPLE_LAYOUT_LENGTH == count - 1:
            raise InputError(f"{file}: {row.id} lists {counted(listed, 'config')}, but {count:,} in {files[longest]}")
    return np.arange(count)


def _tile_configs(rows: list[Row], files: list[PathLike]) -> np.ndarray:
    """All that any row lists. A row of under five lists every config of its kernel, so the others must agree."""
    shortest = min(range(len(rows)), key=lambda number: len(rows[number].configs))
    count = len(rows[shortest].configs)
    if count >= TILE_LENGTH:
        return np.unique(np.concatenate([row.configs for row in rows]))
    if not rows[shortest].is_permutation:
        raise InputError(f"{files[shortest]}: {rows[0].id} lists {counted(count, 'config')}, neither five nor all")
    for file, row in zip(files, rows, strict=True):
        # Kaggle's sample lists 0 to 4 for a kernel with fewer configs.
        if not row.is_permutation or len(row.configs) not in (count, TILE_LENGTH):
            raise InputError(
                f"{file}: {row.id} lists config {row.configs.max()}, but has only {count} in {files[shortest]}"
            )
    return np.arange(count)
