"""Tables for the terminal and the notebook. Whatever a cell holds is shown as text."""

import html
import io
import math
import shutil
from collections.abc import Sequence
from dataclasses import dataclass

_NARROWEST, _LONGEST_UNBROKEN = 60, 14


def printable(text: str) -> str:
    r"""`text` on one line, with control characters spelled out, so that no name can steer a terminal.

    >>> print(printable("a\x1b[2J\n"))
    a\x1b[2J\n
    """
    return "".join(it if it.isprintable() else it.encode("unicode_escape").decode() for it in text)


def number(value: float | None, form: str = ".3f", missing: str = "undefined") -> str:
    return missing if value is None or math.isnan(value) else format(value, form)


def percent(value: float | None) -> str:
    return number(value, ".2%", "-")


def duration(seconds: float) -> str:
    """
    >>> duration(0.0123456), duration(2e-7), duration(4000)
    ('12.35 ms', '0.2 us', '4,000 s')
    """
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{seconds * scale:,.4g} {unit}"


def byte_count(count: float) -> str:
    from rich.filesize import decimal

    return decimal(round(count)) if count >= 1000 else f"{round(count)} B"


def flop_count(count: float) -> str:
    """
    >>> flop_count(12), flop_count(1.97e14)
    ('12 FLOP', '197 TFLOP')
    """
    thousands = min(int(math.log10(max(count, 1)) / 3), 6)
    return f"{count / 1000**thousands:,.4g} {' kMGTPE'[thousands].strip()}FLOP"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def some_names(names: Sequence[object], most: int = 5) -> str:
    """
    >>> some_names([4, 5, 6], 2)
    '4, 5 and 1 more'
    """
    return ", ".join(map(str, names[:most])) + (f" and {len(names) - most:,} more" if len(names) > most else "")


@dataclass(frozen=True)
class Table:
    title: str
    headers: Sequence[str] = ()
    rows: Sequence[Sequence[object]] = ()
    notes: Sequence[str] = ()
    wraps: bool = False  # to the terminal's width, or to 80 columns where there is none

    def __str__(self) -> str:
        import rich.console
        import rich.table
        import rich.text

        grid = rich.table.Table(*self.headers, box=None, pad_edge=False)
        for row in self.rows:
            grid.add_row(*(rich.text.Text(printable(str(cell))) for cell in row))
        grid.show_header = bool(self.headers)
        for column in grid.columns:
            column.overflow = "fold"
        drawn, width = io.StringIO(), max(shutil.get_terminal_size().columns, _NARROWEST) if self.wraps else 10_000
        console = rich.console.Console(file=drawn, width=width, color_system=None, force_jupyter=False)
        title, *notes = (rich.text.Text(printable(line)) for line in (self.title, *self.notes))
        for part in (title, *[grid] * bool(self.rows), *notes):
            console.print(part)
        return "\n".join(line.rstrip() for line in drawn.getvalue().splitlines())

    def html(self) -> str:
        def tag(name: str, content: object) -> str:
            return f"<{name}>{html.escape(printable(str(content)))}</{name}>"

        rows = [[tag("th", it) for it in self.headers], *([_cell(it) for it in row] for row in self.rows)]
        grid = "".join(f"<tr>{''.join(row)}</tr>" for row in rows if row)
        notes = "".join(tag("p", note) for note in self.notes)
        return f"<p>{tag('b', self.title)}</p>" + f"<div><table>{grid}</table></div>" * bool(self.rows) + notes


def _cell(content: object) -> str:
    """A figure stays on one line with its unit, an indent stays, and a long path breaks after a slash."""
    text = printable(str(content))
    name = text.lstrip(" ")
    style = ' style="white-space: nowrap"' * (" " in name and len(name) <= _LONGEST_UNBROKEN)
    return f"<td{style}>{'&ensp;' * (len(text) - len(name))}{html.escape(name).replace('/', '/<wbr>')}</td>"


class Displayed:
    """Something that prints as its tables, and shows them in a notebook."""

    def _tables(self) -> Sequence[Table]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return "\n\n".join(map(str, self._tables()))

    def _repr_html_(self) -> str:
        return "".join(table.html() for table in self._tables())
