import json

import pytest

import tpugraphs as tg
from tpugraphs.kaggle.blend import blend

LAYOUT, TILE = "layout:xla:default:g", "tile:xla:k"
CLEAN = f"ID,TopConfigs\n{LAYOUT},3;2;0;1\n{TILE},9;8;7;6;5\n"


def blended(tmp_path, *texts, weights=None):
    files = [tmp_path / f"{name}.csv" for name in "abc"[: len(texts)]]
    for file, text in zip(files, texts, strict=True):
        file.write_bytes(text.encode())
    blend(files, tmp_path / "out.csv", weights=weights)
    return (tmp_path / "out.csv").read_text()


def one_row(key, listed):
    return f"ID,TopConfigs\n{key},{listed}\n"


@pytest.mark.parametrize(
    ("key", "rows", "weights", "expected"),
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
def test_ranks_are_averaged(tmp_path, key, rows, weights, expected):
    assert blended(tmp_path, *(one_row(key, row) for row in rows), weights=weights) == one_row(key, expected)


def test_a_row_of_1000_joins_one_of_1001(tmp_path):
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
def test_a_file_as_people_save_it_blends_the_same(tmp_path, saved):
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
def test_a_mismatch_is_named_and_nothing_is_written(tmp_path, other, weights, cause):
    with pytest.raises(tg.InputError, match=cause):
        blended(tmp_path, CLEAN, other, weights=weights)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["a.csv", "b.csv"]


def test_the_command(tmp_path, cli):
    a, b = tmp_path / "a.csv", tmp_path / "b.csv"
    a.write_text(one_row(LAYOUT, "0;1;2;3"))
    b.write_text(one_row(LAYOUT, "3;2;0;1"))
    command = ("blend", a, b, "--weight", 1, "--weight", 3, "--json", "--out")
    assert json.loads(cli(*command, tmp_path / "c.csv").out)["rows"] == 1
    assert (tmp_path / "c.csv").read_text() == b.read_text()
    assert "would replace the input" in cli(*command, a, status=2).err
    assert a.read_text() == one_row(LAYOUT, "0;1;2;3")
