import pytest


@pytest.mark.slow
def test_the_demo_trains_evaluates_ranks_and_submits(tmp_path, cli_json):
    result = cli_json("demo", "--out", tmp_path)
    report = result["report"]
    assert result["rank"]["runtime_unit"] == "seconds"
    assert {row["label_source"] for row in report["graphs"]} == {"estimated"}
    assert report["tau"] > 0.1
    assert not report["notes"]
    assert len((tmp_path / "submission.csv").read_text().splitlines()) == 1 + len(report["graphs"])
