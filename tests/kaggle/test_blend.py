import pytest

import tpugraphs as tg

LAYOUT = "layout:xla:default:g"
TILE = "tile:xla:k"
CLEAN = f"ID,TopConfigs\n{LAYOUT},3;2;0;1\n{TILE},9;8;7;6;5\n"


def blended(tmp_path, *texts, weights=None):
    files = [tmp_path / f"{name}.csv" for name in "abc"[: len(texts)]]
    for file, text in zip(files, texts, strict=True):
        file.write_bytes(text.encode())
    tg.blend(files, tmp_path / "out.csv", weights=weights)
    return (tmp_path / "out.csv").read_text()


def one_row(row_id, listed):
    return f"ID,TopConfigs\n{row_id},{listed}\n"


@pytest.mark.parametrize(
    ("row_id", "rows", "weights", "expected"),
    [
        (LAYOUT, ["0;1;2;3", "3;2;0;1"], None, "0;2;3;1"),
        (LAYOUT, ["0;1;2;3", "3;2;0;1"], [1, 3], "3;2;0;1"),
        (LAYOUT, ["0;1;2;3", "3;2;0;1"], [1, 0], "0;1;2;3"),
        (LAYOUT, ["2;1;0", "0;1;2"], None, "2;1;0"),
        (LAYOUT, ["0;1", "0;1", "1;0"], [0.1, 0.2, 0.3], "1;0"),
        (TILE, ["10;11;12;13;14", "14;20;12;21;22"], None, "12;14;10;11;20"),
        (TILE, ["2;0;1;0;0;0;0;0;0;0", "2;1;0", "0;1;2;3;4"], None, "2;0;1"),
    ],
)
def test_a_blend_orders_configs_by_their_weighted_mean_rank(tmp_path, row_id, rows, weights, expected):
    assert blended(tmp_path, *(one_row(row_id, row) for row in rows), weights=weights) == one_row(row_id, expected)


def test_a_row_of_1000_configs_as_in_kaggles_sample_blends_with_one_of_1001(tmp_path):
    short, whole = (one_row(LAYOUT, ";".join(map(str, range(count)))) for count in (1000, 1001))
    assert blended(tmp_path, short, whole) == whole


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";"),
        f'sep=;\nID;TopConfigs;;\n{LAYOUT};"3;2;0;1";;\n;;;\n{TILE};"9;8;7;6;5";;',
        f"My best run,\n,\nid,top configs\n{TILE},9;8;7;6;5\n{LAYOUT}, 3; 2; 0; 1\n",
        f",TopConfigs,ID,note\n0,3;2;0;1,{LAYOUT},good\n1,9;8;7;6;5,{TILE},\n",
    ],
)
def test_a_file_saved_by_a_spreadsheet_or_pandas_blends_like_a_clean_one(tmp_path, saved):
    other = f"ID,TopConfigs\n{LAYOUT},0;1;2;3\n{TILE},0;1;2;3;4\n"
    assert blended(tmp_path, other, saved, weights=[0, 1]) == CLEAN


@pytest.mark.parametrize(
    ("other", "weights", "cause"),
    [
        (one_row(LAYOUT, "3;2;0;1"), None, rf"b\.csv: there is no row for {TILE}, which .*a\.csv has"),
        (CLEAN + "tile:xla:more,0\n", None, r"a\.csv: there is no row for tile:xla:more"),
        (CLEAN.replace("3;2;0;1", "2;0;1"), None, rf"b\.csv: {LAYOUT} lists 3 configs, but 4 in .*a\.csv"),
        (CLEAN.replace("3;2;0;1", "3;2;4;1"), None, "lists config 4 but not config 0"),
        (CLEAN.replace("9;8;7;6;5", "1;0"), None, r"a\.csv: .*lists config 9, but has only 2"),
        (CLEAN.replace("9;8;7;6;5", "9;8"), None, "neither five nor all"),
        (CLEAN.replace(";", ","), None, "line 2: .*join the configs with ';'"),
        (CLEAN, [1], "2 submissions and 1 weight"),
        (CLEAN, [1, -1], "of 0 or more"),
        (CLEAN, [1, float("nan")], "finite"),
        (CLEAN, [0, 0], "not all 0"),
    ],
)
def test_mismatched_submissions_or_weights_are_refused_and_nothing_is_written(tmp_path, other, weights, cause):
    with pytest.raises(tg.InputError, match=cause):
        blended(tmp_path, CLEAN, other, weights=weights)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["a.csv", "b.csv"]
