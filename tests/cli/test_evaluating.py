from pathlib import Path

import numpy as np
import pyarrow.csv
import pyarrow.parquet
import pytest

import tpugraphs as tg
from scripts.simulate import layout_graph
from tpugraphs.data.npz import write_npz


def test_evaluate_escapes_a_graph_name_in_the_html_report_and_the_csv(tmp_path, cli):
    write_npz(layout_graph(), tmp_path / "=<img src=x> $\\bad{$ 図.npz")
    cli("evaluate", tmp_path, "--report", tmp_path / "report.html", "--out", tmp_path / "report.csv")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "=&lt;img src=x&gt; $\\bad{$ 図" in page
    assert page.count("<img") == page.count('src="data:image/png') == 1
    assert "\"'=<img" in (tmp_path / "report.csv").read_text(encoding="utf-8")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "read"), [("all.csv", pyarrow.csv.read_csv), ("all.parquet", pyarrow.parquet.read_table)]
)
def test_rank_writes_every_score(layout_file, model, tmp_path, cli_json, name, read):
    best = cli_json("rank", layout_file, "--top", 3, "--out", tmp_path / name)["best"]
    table = read(tmp_path / name)
    graph = tg.load(layout_file)
    scores = model.predict(graph)
    assert [entry["config"] for entry in best] == tg.shortlist(model, graph, 3).tolist()
    assert table["config"].to_pylist() == tg.ranking(graph, scores).tolist()
    assert table.sort_by("config")["score"].to_pylist() == scores.tolist()


def test_rank_prints_the_shortlist_with_what_sets_each_config_apart(cli, cli_json, model, tmp_path):
    file = tmp_path / "twice.npz"
    write_npz(layout_graph(configurable=6, knobs=6, configs=600).select(np.tile(np.arange(300), 2)), file)
    best = cli_json("rank", file)["best"]
    assert [entry["config"] for entry in best] == tg.shortlist(model, tg.load(file), 10).tolist()
    assert len({entry["apart"] for entry in best}) == 10
    assert best[3]["apart"] in cli("rank", file).out


def test_rank_lists_the_default_first_among_equal_scores(cli_json):
    pytest.importorskip("jax", reason="the jax extra is not installed")
    file = Path(__file__).parents[1] / "fixtures/cases/api_version.hlo"
    first, second, *_ = cli_json("rank", file)["best"]
    assert first["config"] == 0
    assert first["score"] == second["score"]
