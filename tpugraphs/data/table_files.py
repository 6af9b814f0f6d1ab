"""Writing Arrow tables as CSV or Parquet files."""

from pathlib import Path

import pyarrow as pa

from tpugraphs._base.errors import InputError
from tpugraphs._base.outputs import write_output
from tpugraphs._base.paths import PathLike

# A spreadsheet runs a cell that starts with one of these characters as a formula.
_FORMULA_START = r"^([=+\-@\t\r])"


def check_table_path(path: PathLike) -> None:
    """Check that `write_table` knows a file's format, before the table is computed.

    Args:
        path: The output that the user named.

    Raises:
        InputError: If its name ends in neither .csv nor .parquet.
    """
    if Path(path).suffix.lower() not in (".csv", ".parquet"):
        raise InputError(f"{path}: the name must end in .csv or .parquet")


def write_table(table: pa.Table, path: PathLike) -> None:
    """Write a table as CSV or Parquet.

    Args:
        table: The data. In CSV, text that a spreadsheet would run as a formula gets a leading `'`.
        path: The file to create or replace. Its suffix, .csv or .parquet, selects the format.

    Raises:
        InputError: If the suffix is another, or the file cannot be written.
    """
    import pyarrow.csv
    import pyarrow.parquet

    check_table_path(path)
    with write_output(path) as scratch, scratch.open("wb") as stream:
        if Path(path).suffix.lower() == ".parquet":
            pyarrow.parquet.write_table(table, stream)
        else:
            columns = [_escape_formulas(column) for column in table.columns]
            pyarrow.csv.write_csv(pa.table(columns, table.column_names), stream)


def _escape_formulas(column: pa.ChunkedArray) -> pa.ChunkedArray:
    import pyarrow.compute

    if column.type != pa.string():
        return column
    return pyarrow.compute.replace_substring_regex(column, pattern=_FORMULA_START, replacement=r"'\1")
