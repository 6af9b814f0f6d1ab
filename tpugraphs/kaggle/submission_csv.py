"""Reading and writing Kaggle's submission file.

A layout row lists all of a graph's configs, fastest first, and a tile row lists the five fastest::

    ID,TopConfigs
    layout:xla:default:NAME,3;2;0;1
    tile:xla:NAME,9;8;7;6;5
"""

import csv
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from tpugraphs._base.display import pluralize
from tpugraphs._base.errors import InputError, prefix_errors
from tpugraphs._base.outputs import write_output
from tpugraphs._base.paths import PathLike, as_path
from tpugraphs.data.collections import COLLECTIONS, KAGGLE_TEST_GRAPHS
from tpugraphs.graph.graphs import Kind

KAGGLE_ROWS = sum(KAGGLE_TEST_GRAPHS.values())
# Kaggle's sample submission lists this many configs for every layout graph, though some have one more.
SAMPLE_LAYOUT_LENGTH = 1000

_COLUMNS = ["ID", "TopConfigs"]
_INDEX = re.compile(r"\s*[0-9]{1,9}\s*")
# A spreadsheet silently cuts a cell at this many characters.
_SPREADSHEET_CELL_LENGTH = 32_767
_DELIMITERS = ",;\t|"


@dataclass(frozen=True)
class SubmissionRow:
    """One graph's ranking in a submission.

    Attributes:
        collection: A name such as "layout:xla:default".
        name: The graph's name.
        configs: (listed,) distinct config indices, fastest first.
        padded: Whether the file had zeros after them, as the organisers' baseline writes for a small kernel.
    """

    collection: str
    name: str
    configs: np.ndarray
    padded: bool = False

    @property
    def id(self) -> str:
        """The row's ID, as "COLLECTION:NAME"."""
        return f"{self.collection}:{self.name}"

    @property
    def kind(self) -> Kind:
        """Whether the row is for a layout or a tile graph."""
        return kind_of(self.collection)

    @property
    def is_permutation(self) -> bool:
        """Whether the n listed configs are exactly those from 0 to n - 1."""
        return bool(self.configs.max() == len(self.configs) - 1)


def kind_of(collection: str) -> Kind:
    """Return the kind of graph that a collection holds.

    Args:
        collection: A name such as "tile:xla".

    Returns:
        "tile" or "layout".
    """
    return "tile" if collection.startswith("tile:") else "layout"


def row_count_mismatch(counts: Mapping[str, int]) -> str | None:
    """Say how a submission's number of rows differs from the number of Kaggle's test graphs.

    Args:
        counts: The number of rows for each collection.

    Returns:
        The differences in words, or None if every collection has the right number.

    Example:
        >>> row_count_mismatch(KAGGLE_TEST_GRAPHS | {"tile:xla": 3})
        "it has 53 rows, and not Kaggle's 894 (tile:xla has 3 of 844)"
    """
    mismatches = []
    for collection in COLLECTIONS:
        count = counts.get(collection, 0)
        expected = KAGGLE_TEST_GRAPHS.get(collection, 0)
        if count != expected:
            mismatches.append(f"{collection} has {count:,} of {expected}")
    if not mismatches:
        return None
    return f"it has {pluralize(sum(counts.values()), 'row')}, and not Kaggle's {KAGGLE_ROWS} ({', '.join(mismatches)})"


def write_rows(rows: Iterable[SubmissionRow], path: PathLike) -> None:
    """Write a submission atomically.

    Args:
        rows: The rows, which may be computed lazily. If that fails, `path` is left as it was.
        path: The CSV file to write or replace.
    """
    with write_output(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream, lineterminator="\n")
        writer.writerow(_COLUMNS)
        writer.writerows((row.id, ";".join(map(str, row.configs.tolist()))) for row in rows)


def read_rows(path: PathLike, strict: bool = True) -> list[SubmissionRow]:
    """Read a submission, and check all that can be checked without the graphs.

    Args:
        path: A CSV file in UTF-8.
        strict: Whether to refuse what Kaggle refuses. If false, the file may have another delimiter, lines above the
            header, a header in another case, or more columns.

    Returns:
        The rows in the file's order. There is at least one, and their IDs are distinct.

    Raises:
        InputError: If the file is malformed. The message names the line and the cause.
    """
    with prefix_errors(path), _unlimited_csv_fields():
        lines = _read_lines(path)
        header = _find_header(lines)
        if strict:
            header.check_kaggle_accepts(lines)
        rows: dict[str, SubmissionRow] = {}
        for line_number, cells in _records(lines, header):
            with prefix_errors(f"line {line_number}"):
                row = _parse_row(*header.id_and_configs(cells))
                if row.id in rows:
                    raise InputError(f"{row.id} has a second row")
                rows[row.id] = row
        if not rows:
            raise InputError("there are no rows below the header")
        return list(rows.values())


@contextmanager
def _unlimited_csv_fields() -> Iterator[None]:
    """Lift the csv module's global limit on the length of a cell, which a layout row can exceed."""
    limit = csv.field_size_limit(2**31 - 1)
    try:
        yield
    finally:
        csv.field_size_limit(limit)


def _read_lines(path: PathLike) -> list[str]:
    try:
        with as_path(path).open(encoding="utf-8-sig", newline="") as stream:
            return stream.readlines()
    except UnicodeDecodeError:
        raise InputError('the file is not UTF-8 text; save it as "CSV UTF-8"') from None


@dataclass(frozen=True)
class _Header:
    """A file's header line, wherever and however it was written."""

    line_number: int  # from 1
    delimiter: str
    cells: list[str]
    id_column: int
    configs_column: int

    def check_kaggle_accepts(self, lines: list[str]) -> None:
        names = [cell for cell in self.cells if cell]
        if any(line.strip(', "\t\r\n') for line in lines[: self.line_number - 1]):
            fault = "remove the lines above it"
        elif self.delimiter != ",":
            fault = "save it with commas between the columns"
        elif not self.cells[0]:
            fault = "remove the first column; if it is pandas' row number, save with index=False"
        elif sorted(names) != _COLUMNS:
            fault = f"it is {','.join(names)[:60]!r}"
        else:
            return
        raise InputError(f"line {self.line_number}: Kaggle needs the header {','.join(_COLUMNS)} first; {fault}")

    def id_and_configs(self, cells: list[str]) -> tuple[str, str]:
        """Return those two cells of a row below this header."""
        last_column = max(column for column, cell in enumerate(self.cells) if cell)
        if self.delimiter == ";" and self.configs_column == last_column:
            # Without quotes, each config was split into a separate cell.
            cells = [*cells[:last_column], ";".join(cells[last_column:])]
        has_too_many = len(cells) > last_column + 1
        if has_too_many or len(cells) <= max(self.id_column, self.configs_column):
            hint = "; join the configs with ';'" if has_too_many else ""
            raise InputError(f"the header has {last_column + 1} columns, but this row has {len(cells)}{hint}")
        return cells[self.id_column], cells[self.configs_column]


def _find_header(lines: list[str]) -> _Header:
    """Return the first line that names both columns, in any case and with any known delimiter."""
    nonblank_lines = [(number, line) for number, line in enumerate(lines, 1) if line.strip()]
    if not nonblank_lines:
        raise InputError("the file is empty")
    for number, line in nonblank_lines:
        if "configs" not in line.lower():
            continue
        for delimiter in _DELIMITERS:
            cells = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
            names = [re.sub(r"[\s_]", "", cell).lower() for cell in cells]
            if "id" in names and "topconfigs" in names:
                return _Header(number, delimiter, cells, names.index("id"), names.index("topconfigs"))
    number, line = nonblank_lines[0]
    raise InputError(f"line {number} should be the header {','.join(_COLUMNS)}, not {line.strip()[:60]!r}")


def _records(lines: list[str], header: _Header) -> Iterator[tuple[int, list[str]]]:
    """Yield the number and the cells of each nonblank line below the header, without a spreadsheet's trailing cells."""
    reader = csv.reader(lines[header.line_number :], delimiter=header.delimiter, skipinitialspace=True)
    for record in reader:
        cells = [cell.strip() for cell in record]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield header.line_number + reader.line_num, cells


def _parse_row(row_id: str, configs_cell: str) -> SubmissionRow:
    collection = next((name for name in COLLECTIONS if row_id.startswith(f"{name}:")), None)
    if collection is None or row_id == f"{collection}:" or not row_id.isprintable():
        raise InputError(f"{row_id[:80]!r} is not an ID such as tile:xla:NAME or layout:xla:default:NAME")
    if len(configs_cell) == _SPREADSHEET_CELL_LENGTH:
        raise InputError(f"{row_id} was cut at {_SPREADSHEET_CELL_LENGTH:,} characters, as spreadsheets do")

    entries = configs_cell.split(";")
    for entry in entries:
        if not _INDEX.fullmatch(entry):
            raise InputError(f"{row_id} lists {entry[:20]!r}, not config indices from 0 up, joined by ';'")
    configs = np.array([int(entry) for entry in entries])
    if kind_of(collection) == "tile":
        configs = _without_padding(configs)
    values, counts = np.unique(configs, return_counts=True)
    if counts.max() > 1:
        raise InputError(f"{row_id} lists config {values[counts.argmax()]} more than once")
    name = row_id.removeprefix(f"{collection}:")
    return SubmissionRow(collection, name, configs, padded=len(configs) < len(entries))


def _without_padding(configs: np.ndarray) -> np.ndarray:
    """Return a tile row without the zeros with which the organisers' baseline fills a short one.

    >>> _without_padding(np.array([2, 0, 1, 0, 0])), _without_padding(np.array([2, 1, 0, 0, 0]))
    (array([2, 0, 1]), array([2, 1, 0]))
    """
    length = len(np.trim_zeros(configs, "b"))
    if 0 not in configs[:length]:
        length += 1  # The first of the trailing zeros is config 0 itself.
    return configs[:length]
