import pytest

import tpugraphs as tg


def test_submit_ranks_one_collection_with_the_run_that_is_named_for_it(dataset, tmp_path, cli):
    cli("train", "--data", dataset, "--out", tmp_path / "a=b", "--arch", "random")
    flags = ("--model", f"tile:xla={tmp_path / 'a=b'}", "--no-search-prior")
    lines = cli("submit", "--data", dataset, "--out", tmp_path / "submission.csv", *flags).out.splitlines()[1:]
    assert ["(random)" in line for line in lines] == [True, False, False, False]
    assert not any("search prior" in line for line in lines)


@pytest.mark.slow
@pytest.mark.parametrize(("split", "cause"), [("test", "it has 4 rows, and not"), ("valid", "it ranks the valid")])
def test_score_says_first_that_kaggle_would_reject_a_submission(model, dataset, tmp_path, cli, cli_json, split, cause):
    tg.write_submission(model, dataset, tmp_path / "submission.csv", split=split)
    command = ("score", tmp_path / "submission.csv", "--data", dataset)
    assert cli(*command).out.startswith(f"Kaggle would reject this: {cause}")
    assert cli_json(*command)["valid"] is False


def test_score_accepts_kaggles_sample_submission_with_a_note(real_data, cli):
    printed = cli("score", real_data / "sample_submission.csv", "--data", real_data).out
    assert printed.startswith("Kaggle's 894 rows are there")
    assert "1,001 configs" in printed


def test_score_refuses_kaggles_sample_submission_without_its_last_row(real_data, tmp_path, cli):
    short = tmp_path / "short.csv"
    short.write_text("\n".join((real_data / "sample_submission.csv").read_text().splitlines()[:-1]))
    assert f"{short}: Kaggle would reject this: it has 893" in cli("score", short, "--data", real_data, status=2).err


def test_blend_applies_the_weights_and_never_replaces_an_input(tmp_path, cli, cli_json):
    light = tmp_path / "light.csv"
    heavy = tmp_path / "heavy.csv"
    light_content = "ID,TopConfigs\nlayout:xla:default:g,0;1;2;3\n"
    light.write_text(light_content)
    heavy.write_text("ID,TopConfigs\nlayout:xla:default:g,3;2;0;1\n")
    command = ("blend", light, heavy, "--weight", 1, "--weight", 3)

    assert cli_json(*command, "--out", tmp_path / "blend.csv")["rows"] == 1
    assert (tmp_path / "blend.csv").read_text() == heavy.read_text()

    assert "would replace the input" in cli(*command, "--out", light, status=2).err
    assert light.read_text() == light_content
