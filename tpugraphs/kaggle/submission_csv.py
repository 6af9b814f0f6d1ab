"""Kaggle's submission file."""

import csv
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from tpugraphs._base.atomic import PathLike, as_path
from tpugraphs._base.display import counted
from tpugraphs._base.errors import InputError, naming
from tpugraphs._base.outputs import writing
from tpugraphs.data.collections import COLLECTIONS, KAGGLE_TEST_GRAPHS
from tpugraphs.graph.graphs import Kind

HEADER = ["ID", "TopConfigs"]
KAGGLE_ROWS = sum(KAGGLE_TEST_GRAPHS.values())
# Kaggle's sample lists this many configs for every layout graph, though some have one more.
SAMPLE_LAYOUT_LENGTH = 1000
_INDEX = re.compile(r"\s*[0-9]{1,9}\s*")
_SPREADSHEET_CELL = 32_767
_DELIMITERS = ",;\t|"


@dataclass(frozen=True)
class Row:
    collection: str
    name: str
    configs: np.ndarray  # fastest first
    padded: bool = False  # the file had zeros after them

    @property
    def id(self) -> str:
        return f"{self.collection}:{self.name}"

    @property
    def kind(self) -> Kind:
        return kind_of(self.collection)

    @property
    def is_permutation(self) -> bool:
        return bool(self.configs.max() == len(self.configs) - 1)


def kind_of(collection: str) -> Kind:
    return "tile" if collection.startswith("tile:") else "layout"


def kaggles_lack(counts: Mapping[str, int]) -> str | None:
    """How so many test graphs of each collection differ from Kaggle's, in words, or None if they do not.

    >>> kaggles_lack(KAGGLE_TEST_GRAPHS | {"tile:xla": 3})
    "it has 53 rows, and not Kaggle's 894 (tile:xla has 3 of 844)"
    """
    pairs = {name: (counts.get(name, 0), KAGGLE_TEST_GRAPHS.get(name, 0)) for name in COLLECTIONS}
    wrong = [f"{name} has {count:,} of {wanted}" for name, (count, wanted) in pairs.items() if count != wanted]
    rows = counted(sum(counts.values()), "row")
    return f"it has {rows}, and not Kaggle's {KAGGLE_ROWS} ({', '.join(wrong)})" if wrong else None


def write_rows(rows: Iterable[Row], path: PathLike) -> None:
    with writing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream, lineterminator="\n")
        writer.writerow(HEADER)
        writer.writerows((row.id, ";".join(map(str, row.configs.tolist()))) for row in rows)


def read_rows(path: PathLike, strict: bool = True) -> list[Row]:
    """Read a submission, and check all that can be checked without the graphs.

    Unless `strict`, it may also have what Kaggle refuses: another delimiter, lines above the header, a header
    in another case, or more columns.
    """
    with naming(path):
        try:
            with as_path(path).open(encoding="utf-8-sig", newline="") as stream:
                lines = stream.readlines()
        except UnicodeDecodeError:
            raise InputError('the file is not UTF-8 text; save it as "CSV UTF-8"') from None
        limit = csv.field_size_limit(2**31 - 1)
        try:
            header = _find_header(lines)
            if strict:
                header.check_is_kaggles(lines)
            rows: dict[str, Row] = {}
            for number, cells in _records(lines, header):
                with naming(f"line {number}"):
                    row = _row(*header.id_and_configs(cells))
                    if rows.setdefault(row.id, row) is not row:
                        raise InputError(f"{row.id} has a second row")
        finally:
            csv.field_size_limit(limit)
        if not rows:
            raise InputError("there are no rows below the header")
        return list(rows.values())


@dataclass(frozen=True)
class _Header:
    number: int  # of its line, from 1
    delimiter: str
    cells: list[str]
    id_column: int
    configs_column: int

    def check_is_kaggles(self, lines: list[str]) -> None:
        named = [cell for cell in self.cells if cell]
        if any(line.strip(', "\t\r\n') for line in lines[: self.number - 1]):
            fault = "remove the lines above it"
        elif self.delimiter != ",":
            fault = "save it with commas between the columns"
        elif not self.cells[0]:
            fault = "remove the first column; if it is pandas' row number, save with index=False"
        elif sorted(named) != HEADER:
            fault = f"it is {','.join(named)[:60]!r}"
        else:
            return
        raise InputError(f"line {self.number}: Kaggle needs the header {','.join(HEADER)} first; {fault}")

    def id_and_configs(self, cells: list[str]) -> tuple[str, str]:
        last = max(column for column, cell in enumerate(self.cells) if cell)
        if self.delimiter == ";" and self.configs_column == last:
            # Without quotes, each config has a cell of its own.
            cells = [*cells[:last], ";".join(cells[last:])]
        if len(cells) > last + 1 or len(cells) <= max(self.id_column, self.configs_column):
            hint = "; join the configs with ';'" if len(cells) > last + 1 else ""
            raise InputError(f"the header has {last + 1} columns, but this row has {len(cells)}{hint}")
        return cells[self.id_column], cells[self.configs_column]


def _find_header(lines: list[str]) -> _Header:
    filled = [(number, line) for number, line in enumerate(lines, 1) if line.strip()]
    if not filled:
        raise InputError("the file is empty")
    for number, line in filled:
        for delimiter in _DELIMITERS if "configs" in line.lower() else ():
            cells = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
            names = [re.sub(r"[\s_]", "", cell).lower() for cell in cells]
            if "id" in names and "topconfigs" in names:
                return _Header(number, delimiter, cells, names.index("id"), names.index("topconfigs"))
    number, line = filled[0]
    raise InputError(f"line {number} should be the header {','.join(HEADER)}, not {line.strip()[:60]!r}")


def _records(lines: list[str], header: _Header) -> Iterator[tuple[int, list[str]]]:
    """The lines below the header that hold anything, by number, without the empty cells that spreadsheets add."""
    reader = csv.reader(lines[header.number :], delimiter=header.delimiter, skipinitialspace=True)
    for record in reader:
        cells = [cell.strip() for cell in record]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield header.number + reader.line_num, cells


def _row(identifier: str, listed: str) -> Row:
    collection = next((name for name in COLLECTIONS if identifier.startswith(f"{name}:")), None)
    if collection is None or identifier == f"{collection}:" or not identifier.isprintable():
        raise InputError(f"{identifier[:80]!r} is not an ID such as tile:xla:NAME or layout:xla:default:NAME")
    if len(listed) == _SPREADSHEET_CELL:
        raise InputError(f"{identifier} was cut at {_SPREADSHEET_CELL:,} characters, as spreadsheets do")
    indices = listed.split(";")
    if (wrong := next((index for index in indices if not _INDEX.fullmatch(index)), None)) is not None:
        raise InputError(f"{identifier} lists {wrong[:20]!r}, not config indices from 0 up, joined by ';'")
    configs = np.array([int(index) for index in indices])
    if kind_of(collection) == "tile":
        configs = _without_padding(configs)
    values, counts = np.unique(configs, return_counts=True)
    if counts.max() > 1:
        raise InputError(f"{identifier} lists config {values[counts.argmax()]} more than once")
    return Row(collection, identifier[len(collection) + 1 :], configs, padded=len(configs) < len(indices))


def _without_padding(configs: np.ndarray) -> np.ndarray:
    """The organisers' baseline fills a short tile row with zeros.

    >>> _without_padding(np.array([2, 0, 1, 0, 0])), _without_padding(np.array([2, 1, 0, 0, 0]))
    (array([2, 0, 1]), array([2, 1, 0]))
    """
    length = len(np.trim_zeros(configs, "b"))
    return configs[: length + (0 not in configs[:length])]
