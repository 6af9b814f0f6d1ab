"""Kaggle's submission file."""

import csv
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tpugraphs.errors import InputError, naming
from tpugraphs.io.atomic import PathLike, replacing
from tpugraphs.io.collections import COLLECTIONS

HEADER = ["ID", "TopConfigs"]
TILE_LENGTH = 5
_INDICES = re.compile(r"[0-9]{1,9}(\s*;\s*[0-9]{1,9})*")
_SPREADSHEET_CELL = 32_767


@dataclass(frozen=True)
class Row:
    collection: str
    name: str
    configs: np.ndarray  # fastest first

    @property
    def id(self) -> str:
        return f"{self.collection}:{self.name}"


def write_rows(rows: Iterable[Row], path: PathLike) -> None:
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream, lineterminator="\n")
        writer.writerow(HEADER)
        writer.writerows((row.id, ";".join(map(str, row.configs.tolist()))) for row in rows)


def read_rows(path: PathLike) -> list[Row]:
    """Read a submission, and check all that can be checked without the graphs."""
    with naming(path):
        lines = _cells(Path(path).expanduser())
        if not lines:
            raise InputError("the file is empty")
        number, header = lines[0]
        if sorted(header) != HEADER:
            found = ",".join(header)[:60]
            hint = "; save it with commas between the columns" if re.match(r'ID"?[;\t|]', found) else ""
            raise InputError(f"line {number} should be the header {','.join(HEADER)}, not {found!r}{hint}")
        rows: dict[str, Row] = {}
        for number, cells in lines[1:]:
            with naming(f"line {number}"):
                row = _row(cells if header == HEADER else cells[::-1])
                if rows.setdefault(row.id, row) is not row:
                    raise InputError(f"{row.id} has a second row")
        if not rows:
            raise InputError("there are no rows below the header")
        return list(rows.values())


def _cells(path: Path) -> list[tuple[int, list[str]]]:
    """The lines that hold anything, by number, without the empty cells that spreadsheets add."""
    limit = csv.field_size_limit(2**31 - 1)
    try:
        with path.open(encoding="utf-8-sig", newline="") as stream:
            reader = csv.reader(stream, skipinitialspace=True)
            lines = [(reader.line_num, [it.strip() for it in cells if it.strip()]) for cells in reader]
    except (UnicodeDecodeError, csv.Error):
        raise InputError('the file is not UTF-8 text; save it as "CSV UTF-8"') from None
    finally:
        csv.field_size_limit(limit)
    return [line for line in lines if line[1]]


def _row(cells: list[str]) -> Row:
    if len(cells) != len(HEADER):
        hint = "; if the first is pandas' row number, save with index=False" if cells[0].isdigit() else ""
        raise InputError(f"a row has an ID and its configs, but this one has {len(cells)} filled cells{hint}")
    identifier, listed = cells
    collection = next((name for name in COLLECTIONS if identifier.startswith(f"{name}:")), None)
    if collection is None or identifier == f"{collection}:":
        raise InputError(f"{identifier[:80]!r} is not an ID such as tile:xla:NAME or layout:xla:default:NAME")
    if len(listed) == _SPREADSHEET_CELL:
        raise InputError(f"{identifier} was cut at {_SPREADSHEET_CELL:,} characters, as spreadsheets do")
    if not _INDICES.fullmatch(listed):
        wrong = next(it for it in listed.split(";") if not _INDICES.fullmatch(it.strip()))
        raise InputError(f"{identifier} lists {wrong[:20]!r}, not config indices from 0 up, joined by ';'")
    configs = np.array([int(index) for index in listed.split(";")])
    values, counts = np.unique(configs, return_counts=True)
    if counts.max() > 1:
        raise InputError(f"{identifier} lists config {values[counts.argmax()]} more than once")
    return Row(collection, identifier[len(collection) + 1 :], configs)
