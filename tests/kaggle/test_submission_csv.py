import numpy as np

from tpugraphs.kaggle.submission_csv import SubmissionRow, read_rows, write_rows


def test_a_row_longer_than_the_csv_modules_default_limit_is_read_back(tmp_path):
    write_rows([SubmissionRow("layout:xla:default", 'a, "b"', np.arange(50_000))], tmp_path / "long.csv")
    (row,) = read_rows(tmp_path / "long.csv")
    assert row.name == 'a, "b"'
    assert len(row.configs) == 50_000
