import json
from dataclasses import replace

import numpy as np
import pyarrow.csv
import pytest

import tpugraphs as tg
from scripts.simulate import layout_graph, tile_graph
from tpugraphs.analytical.layout.analysis import ProgramAnalysis
from tpugraphs.analytical.layout.pricing import Pricing
from tpugraphs.analytical.layout.terms import LAYOUT_TERMS
from tpugraphs.analytical.target import TARGETS
from tpugraphs.analytical.tile.timing import KernelTime
from tpugraphs.profiler.timing.chips import chip_named
from tpugraphs.profiler.timing.estimate import Estimate


def check_adds_up(graph, config, tpu="v3"):
    profile = tg.profile(graph, config, tpu=tpu)
    pair = graph.select([config]), graph.alone(graph.as_written)
    if tpu == "v3":
        own, default = (np.exp(tg.load_model().predict(one)[0]) for one in pair)
    else:
        own, default = (tg.physical_totals(one, tpu=tpu)["seconds"][0].as_py() for one in pair)
    expected = Estimate.of(graph, graph.as_written, chip_named(tpu)).seconds * own / default
    times = [op.seconds for op in profile.ops]
    assert sum(times) == pytest.approx(expected, rel=1e-5)
    assert times == sorted(times, reverse=True)
    assert len({op.node for op in profile.ops}) == len(times)
    assert all(0 <= op.padding_seconds <= op.seconds for op in profile.ops)


@pytest.mark.parametrize("tpu", TARGETS)
@pytest.mark.parametrize("mandatory", [False, True])
def test_the_ops_add_up_to_the_time_as_written_times_the_cost_models_ratio(tpu, mandatory):
    for seed in range(3):
        check_adds_up(replace(layout_graph(seed), mandatory=mandatory), seed, tpu)


def test_the_ops_of_real_graphs_add_up(real_data):
    files = sorted(real_data.glob("npz/layout/*/*/*/*.npz"))
    assert files
    for file in files:
        check_adds_up(tg.load(file), 7)


def test_a_runtime_is_the_profiles_time_times_the_difference_in_score(alexnet, model):
    for graph in (alexnet.select(range(50)).with_trips(3), layout_graph()):
        scores, written = model.predict(graph), model.predict(graph.alone(graph.as_written))
        np.testing.assert_allclose(model.predict_runtime(graph), tg.profile(graph).seconds * np.exp(scores - written))
        np.testing.assert_allclose(model.predict_runtime(graph.select([7, 3])), model.predict_runtime(graph)[[7, 3]])


def test_layout_advice_gains_what_it_says(real_data):
    graph = tg.load(next(real_data.glob("npz/layout/nlp/random/test/*.npz")))
    before = tg.profile(graph, 1)
    advised = [advice for advice in before.advice if advice.config is not None]
    assert len(advised) > 1
    for advice in advised:
        assert tg.profile(graph, advice.config).seconds == pytest.approx(before.seconds * (1 - advice.gain), rel=1e-5)
        assert advice.index is None or graph.config(advice.index) == advice.config


def test_unknown_trips_count_once_until_they_are_given(alexnet):
    once, often = tg.profile(alexnet), tg.profile(alexnet, trips=10)
    assert often.seconds == pytest.approx(10 * once.seconds, rel=0.01)
    assert ["counts once" in " ".join(profile.notes) for profile in (once, often)] == [True, False]


def test_a_kernel_is_split_by_term_and_advised_its_best_tile():
    graph = tile_graph()
    seconds = KernelTime.of(graph).seconds
    profile = tg.profile(graph, int(seconds.argmax()))
    assert [profile.seconds, sum(profile.terms.values())] == pytest.approx([seconds.max()] * 2)
    (advice,) = profile.advice
    assert (advice.index, advice.gain) == (seconds.argmin(), pytest.approx(1 - seconds.min() / seconds.max()))
    assert tg.profile(graph, advice.config).advice == []


@pytest.mark.parametrize("columns", [80, 100])
def test_the_tables_fit_the_terminal(monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    text = str(tg.profile(replace(layout_graph(), name="\x1b[2J[bold]" + "n" * 300), 1, tpu="v5e"))
    assert max(map(len, text.splitlines())) == columns
    assert text.startswith(r"\x1b[2J[bold]")
    assert "The rates of v5e are fitted" in " ".join(text.split())


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda graph: tg.profile([graph]), "a graph, a file or a JAX function"),
        (lambda graph: tg.profile(graph, 10**6), "no config 1000000"),
        (lambda graph: tg.profile(graph, "0"), "expected a layout config"),
        (lambda graph: tg.profile(graph, 0, config=1), "one config"),
        (lambda graph: tg.profile(graph, layout_graph(1).config(0)), "another program"),
        (lambda graph: tg.profile(graph, tpu="v9"), "choose from v2"),
        (lambda graph: tg.physical_totals(graph.name), "expected a graph"),
    ],
)
def test_bad_arguments_are_named(call, cause):
    with pytest.raises(tg.InputError, match=cause):
        call(layout_graph())


def check_totals(graph):
    """Against every site under every config, with nothing shared."""
    pricing, table = Pricing.of(ProgramAnalysis.of(graph), graph.knobs), tg.physical_totals(graph)
    assert table.column_names == ["config", "seconds", *(name.replace(" ", "_") for name in LAYOUT_TERMS)]
    plain = np.array([pricing.changes(pricing.under(row)).sum(axis=0) for row in graph.knobs.options]) * pricing.weights
    np.testing.assert_allclose(np.array(table.columns[2:]).T, plain, rtol=1e-6, atol=1e-12)
    np.testing.assert_allclose(table["seconds"], pricing.default_seconds + plain.sum(axis=1))


@pytest.mark.parametrize("seed", range(3))
def test_totals_are_those_of_the_plain_way(seed):
    check_totals(layout_graph(seed))


def test_totals_of_real_graphs_are_those_of_the_plain_way(real_data):
    for file in real_data.glob("npz/layout/*/*/test/*.npz"):
        check_totals(tg.load(file).select(range(100)))


def test_a_kernels_totals_add_up():
    table = tg.physical_totals(tile_graph(), tpu="v4")
    np.testing.assert_allclose(np.sum(table.columns[2:], axis=0), KernelTime.of(tile_graph(), TARGETS["v4"]).seconds)


def test_the_command_saves_the_config_that_it_advises(cli, alexnet, alexnet_file, tmp_path):
    slowest, saved = int(np.argmax(tg.physical_totals(alexnet)["seconds"])), tmp_path / "better.json"
    flags = ("--json", "--tpu", "v4", "--trips", 3)
    before = json.loads(cli("profile", alexnet_file, "--config", slowest, "--save-config", saved, *flags).out)
    after = json.loads(cli("profile", alexnet_file, "--config", saved, *flags).out)
    assert before["seconds"] == pytest.approx(tg.profile(alexnet, slowest, tpu="v4", trips=3).seconds)
    assert after["seconds"] == pytest.approx(next(row["seconds"] for row in before["advice"] if row["config"]))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--trips", "many"), "not a number of trips"),
        (("--trips", "1=5"), "not a loop"),
        (("--plot", "plot.txt"), ".png"),
        (("--arg", "f32[2]"), "is for a function"),
    ],
)
def test_the_command_names_bad_flags(cli, layout_file, flags, cause):
    assert cause in cli("profile", layout_file, *flags, status=2).err


def test_rank_shows_runtimes(cli, alexnet, alexnet_file, model, tmp_path):
    command = ("rank", alexnet_file)
    text = cli(*command, "--trips", 1).out
    assert f"{1e3 * model.predict_runtime(alexnet.with_trips(1)).min():.4g} ms" in text
    assert "TPU v3" in text
    facts = json.loads(cli(*command, "--trips", 5, "--json", "--out", tmp_path / "all.csv").out)
    expected, table = model.predict_runtime(alexnet.with_trips(5)), pyarrow.csv.read_csv(tmp_path / "all.csv")
    assert (facts["best"][0]["predicted_runtime"], facts["loops_counted_once"]) == (pytest.approx(expected.min()), [])
    np.testing.assert_allclose(table["predicted_seconds"], expected[table["config"]])


def test_rank_shows_no_runtime_for_scores_without_a_unit(cli, layout_file, tables):
    facts = json.loads(cli("rank", layout_file, "--model", tables, "--json").out)
    assert (facts["runtime_unit"], facts["best"][0]["predicted_runtime"]) == (None, None)


def test_unknown_trips_give_a_relative_rank_and_a_profile_of_one_trip(cli, alexnet, alexnet_file, model, tmp_path):
    facts = json.loads(cli("rank", alexnet_file, "--json", "--out", tmp_path / "all.csv").out)
    assert (facts["runtime_unit"], facts["best"][0]["predicted_runtime"], facts["relative_to"]) == (None, None, 0)
    seconds, table = model.predict_runtime(alexnet.with_trips(4)), pyarrow.csv.read_csv(tmp_path / "all.csv")
    np.testing.assert_allclose(table["relative_runtime"], (seconds / seconds[0])[table["config"]])
    text = cli("rank", alexnet_file).out
    assert f"{seconds.min() / seconds[0]:.4f}x" in text and " ms" not in text
    assert "guess the trips" in text and "TPU v3" in text
    headlines = [tg.profile(alexnet, trips=trips).title for trips in (None, 1)]
    assert ["for one trip" in line for line in headlines] == [True, False]
