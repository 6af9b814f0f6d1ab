"""Reports say where the gate holds the network back, and what the network would do."""

import json

import pytest

import tpugraphs as tg
from tests.nn.test_gate import PHYSICAL, SEEN, STRANGER, TWIN, program
from tpugraphs.data.npz import write_npz

UNLIKE = [program(128, 256), program(1024, 2048), program(8192, 16384)]


@pytest.fixture(scope="module")
def taught():
    return tg.train([SEEN], steps=60)


def test_cross_validation_tells_a_good_network_from_one_that_learned_backwards():
    def pairs(sign):
        return lambda scores, logs: (sign * scores - logs).var()

    good, backwards = (tg.crossval(UNLIKE, loss=pairs(sign), steps=60) for sign in (1, -1))
    assert max(good.network_share, backwards.network_share) < 0.01
    assert good.ungated_tau > backwards.ungated_tau + 0.3
    comparison = tg.compare({"good": good, "backwards": backwards})
    assert [row.ungated_tau for row in comparison.differences] == [good.ungated_tau, backwards.ungated_tau]
    for printed in (str(backwards), str(comparison)):
        assert "network share" in printed and f"{backwards.ungated_tau:.3f}" in printed


@pytest.mark.parametrize("search_prior", [False, True])
def test_the_ungated_tau_is_the_headline_tau_of_the_same_weights_trusted_everywhere(taught, search_prior):
    everywhere = tg.train([SEEN], steps=60)
    gate = everywhere.ensembles["layout"].scorers[0].trust
    gate.points = gate.points[:0]
    options = {"search_prior": search_prior, "eval_indices": {STRANGER.name: list(range(0, STRANGER.num_configs, 2))}}
    report = tg.evaluate(taught, STRANGER, **options)
    assert report.ungated_tau == tg.evaluate(everywhere, STRANGER, **options).submitted_tau != report.submitted_tau
    assert tg.evaluate(taught, STRANGER, **options).submitted_tau == report.submitted_tau


def test_each_row_has_its_share_and_the_report_their_mean(taught):
    report = tg.evaluate(taught, [SEEN, TWIN, STRANGER])
    seen, twin, stranger = shares = [row.network_share for row in report.graphs]
    assert seen == 1 > twin > stranger == pytest.approx(0)
    assert report.network_share == report.collections[0].network_share == pytest.approx(sum(shares) / 3)
    assert report.to_arrow()["network_share"].to_pylist() == shares
    assert report.to_dict()["ungated_tau"] == report.ungated_tau


def test_nothing_is_printed_where_the_gate_is_open(taught):
    report = tg.evaluate(taught, SEEN)
    assert report.ungated_tau == report.submitted_tau
    assert "ungated" not in str(report) + str(tg.compare([taught, PHYSICAL], SEEN))


def test_a_model_with_no_gate_has_neither_figure(taught):
    report = tg.evaluate(PHYSICAL, STRANGER)
    assert report.network_share is report.ungated_tau is report.graphs[0].network_share is None
    assert "ungated" not in str(report)
    assert str(tg.compare({"physical": PHYSICAL, "gnn": taught}, STRANGER)).splitlines()[2].split()[-2:] == ["-", "-"]


def test_ensembles_and_estimators_report_the_gates_of_their_networks(taught):
    for other in (PHYSICAL, tg.train([], arch="analytic")):
        both = tg.ensemble([taught, other])
        assert [row.network_share for row in tg.evaluate(both, [SEEN, STRANGER]).graphs] == pytest.approx([1, 0])
    ranker = tg.RuntimeRanker(steps=60).fit([SEEN])
    assert tg.evaluate(ranker, STRANGER).ungated_tau == tg.evaluate(taught, STRANGER).ungated_tau


def test_the_command_prints_both_and_has_them_in_its_json(taught, tmp_path, cli):
    taught.save(tmp_path / "run")
    write_npz(STRANGER, tmp_path / "stranger.npz")
    command = ["evaluate", tmp_path / "stranger.npz", "--model", tmp_path / "run"]
    facts = json.loads(cli(*command, "--json").out)
    assert f"0.00           {facts['ungated_tau']:.3f}" in cli(*command).out
    assert facts["network_share"] == facts["graphs"][0]["network_share"] == pytest.approx(0)
