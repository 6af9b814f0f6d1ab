"""Reading a table of measured times."""

import csv
import math


def rows_of(file, time, *columns):
    """Read a table's rows as dicts, each with its time as "seconds".

    Args:
        file: A CSV file.
        time: The column of microseconds.
        *columns: The other columns to read. The first two say what was measured, and are never empty.
    """
    try:
        with file.open(newline="", encoding="utf-8-sig") as stream:
            reader = csv.DictReader(stream, restval="", skipinitialspace=True)
            reader.fieldnames = [name.strip().lower() for name in reader.fieldnames or ()]
            missing = [name for name in (time, *columns) if name not in reader.fieldnames]
            if missing:
                raise ValueError(f"its first line must name the columns, between commas, and lacks {missing}")
            rows = [{name: row[name].strip() for name in (time, *columns)} for row in reader]
        rows = [row for row in rows if any(row.values())]
        for row in rows:
            row["seconds"] = 1e-6 * float(row[time])
            if not 0 <= row["seconds"] < math.inf or not (row[columns[0]] and row[columns[1]]):
                raise ValueError(f"this row is no measurement: {row}")
    except (OSError, ValueError, csv.Error) as error:
        raise SystemExit(f"{file}: {error}") from None
    return rows
