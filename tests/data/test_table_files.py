import csv

import pyarrow as pa

from tpugraphs.data.table_files import write_table


def test_a_name_that_looks_like_a_formula_is_escaped_in_csv(tmp_path):
    write_table(pa.table({"name": ["=1+1", 'a,"b"'], "tau": [-0.5, 0.5]}), tmp_path / "out.csv")
    with (tmp_path / "out.csv").open() as stream:
        assert list(csv.reader(stream))[1:] == [["'=1+1", "-0.5"], ['a,"b"', "0.5"]]
