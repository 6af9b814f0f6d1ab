"""Blending several submissions into one, by the weighted mean of each config's rank."""

from collections.abc import Iterable, Sequence

import numpy as np

from tpugraphs._base.display import format_list, pluralize
from tpugraphs._base.errors import InputError, wrong_type
from tpugraphs._base.outputs import check_outputs
from tpugraphs._base.paths import PathLike
from tpugraphs.evaluation.metrics import KAGGLE_TILE_TOP_K
from tpugraphs.kaggle.submission_csv import SAMPLE_LAYOUT_LENGTH, SubmissionRow, read_rows, write_rows
from tpugraphs.model.ranks import normalized_weights


def blend(submissions: Sequence[PathLike], path: PathLike, *, weights: Sequence[float] | None = None) -> int:
    r"""Write a submission that orders each graph's configs by the weighted mean of their ranks in several others.

    A config that a tile row does not list ranks just behind those that it does. If mean ranks tie, the submission with
    the most weight decides, and among equal weights the first. No graphs are needed.

    Args:
        submissions: Two or more CSV files with the same IDs. Unlike Kaggle and `tpugraphs score`, this also accepts
            semicolons or tabs between the columns, lines above the header, and more columns.
        path: The CSV file to write or replace. It must not be one of `submissions`.
        weights: A number of 0 or more for each submission, in any scale. Default: all equal.

    Returns:
        The number of rows written.

    Raises:
        InputError: If a file is malformed, or the files disagree on the IDs or on a graph's number of configs.

    Example:
        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     first, second, out = (pathlib.Path(folder, name) for name in ("a.csv", "b.csv", "out.csv"))
        ...     _ = first.write_text("ID,TopConfigs\nlayout:xla:random:g,0;1;2;3\n")
        ...     _ = second.write_text("ID,TopConfigs\nlayout:xla:random:g,3;2;0;1\n")
        ...     _ = blend([first, second], out)
        ...     print(out.read_text(), end="")
        ID,TopConfigs
        layout:xla:random:g,0;2;3;1
    """
    if isinstance(submissions, str) or not isinstance(submissions, Iterable):
        raise wrong_type("a list of submissions' paths", submissions)
    files = list(submissions)
    if len(files) < 2:
        raise InputError(f"a blend needs at least 2 submissions, not {len(files)}")
    shares = normalized_weights(weights, len(files), "submission")
    check_outputs([path], files)

    tables = [{row.id: row for row in read_rows(file, strict=False)} for file in files]
    _check_same_ids(tables, files)
    row_ids = list(tables[0])
    write_rows((_blend_rows([table[row_id] for table in tables], shares, files) for row_id in row_ids), path)
    return len(row_ids)


def _check_same_ids(tables: list[dict[str, SubmissionRow]], files: list[PathLike]) -> None:
    for other in range(1, len(tables)):
        for source, target in ((0, other), (other, 0)):
            missing = [row_id for row_id in tables[source] if row_id not in tables[target]]
            if missing:
                raise InputError(
                    f"{files[target]}: there is no row for {format_list(missing)}, which {files[source]} has"
                )


def _blend_rows(rows: list[SubmissionRow], shares: np.ndarray, files: list[PathLike]) -> SubmissionRow:
    """Blend one graph's rows, of which each file has one."""
    first = rows[0]
    configs = _tile_configs(rows, files) if first.kind == "tile" else _layout_configs(rows, files)
    ranks = np.array([_ranks_in_row(row.configs, configs) for row in rows])  # (submissions, configs)
    # Rounding makes means tie that differ only by floating-point error.
    mean_ranks = (shares @ ranks).round(9)
    heaviest_first = np.argsort(-shares, kind="stable")
    tie_breakers = ranks[heaviest_first[::-1]]  # `lexsort` takes its most significant key last.
    order = configs[np.lexsort((*tie_breakers, mean_ranks))]
    return SubmissionRow(first.collection, first.name, order[:KAGGLE_TILE_TOP_K] if first.kind == "tile" else order)


def _ranks_in_row(listed: np.ndarray, configs: np.ndarray) -> np.ndarray:
    """Return the rank in `listed` of each of the sorted `configs`. Those that are not listed share the next rank.

    >>> _ranks_in_row(np.array([7, 9, 2]), np.array([2, 5, 7]))
    array([1, 2, 0])
    """
    present = listed[np.isin(listed, configs)]
    ranks = np.full(len(configs), len(present))
    ranks[np.searchsorted(configs, present)] = np.arange(len(present))
    return ranks


def _layout_configs(rows: list[SubmissionRow], files: list[PathLike]) -> np.ndarray:
    """Return all of a layout graph's configs. A row lists them all, or `SAMPLE_LAYOUT_LENGTH` of one more than that."""
    lengths = [len(row.configs) for row in rows]
    num_configs = max(lengths)
    for file, row, length in zip(files, rows, lengths, strict=True):
        if not row.is_permutation:
            missing = np.setdiff1d(np.arange(length), row.configs)[0]
            raise InputError(f"{file}: {row.id} lists config {row.configs.max()} but not config {missing}")
        is_like_kaggles_sample = length == SAMPLE_LAYOUT_LENGTH == num_configs - 1
        if length != num_configs and not is_like_kaggles_sample:
            longest = files[lengths.index(num_configs)]
            raise InputError(f"{file}: {row.id} lists {pluralize(length, 'config')}, but {num_configs:,} in {longest}")
    return np.arange(num_configs)


def _tile_configs(rows: list[SubmissionRow], files: list[PathLike]) -> np.ndarray:
    """Return the configs that any row lists. A row of fewer than five lists the whole kernel, so others must agree."""
    lengths = [len(row.configs) for row in rows]
    if min(lengths) >= KAGGLE_TILE_TOP_K:
        return np.unique(np.concatenate([row.configs for row in rows]))
    num_configs = min(lengths)
    shortest = lengths.index(num_configs)
    if not rows[shortest].is_permutation:
        raise InputError(
            f"{files[shortest]}: {rows[0].id} lists {pluralize(num_configs, 'config')}, neither five nor all"
        )
    for file, row in zip(files, rows, strict=True):
        # Kaggle's sample lists 0 to 4 even for a kernel with fewer configs.
        if not row.is_permutation or len(row.configs) not in (num_configs, KAGGLE_TILE_TOP_K):
            raise InputError(
                f"{file}: {row.id} lists config {row.configs.max()}, but has only {num_configs} in {files[shortest]}"
            )
    return np.arange(num_configs)
