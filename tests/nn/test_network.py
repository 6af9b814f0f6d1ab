"""An architecture of one weight, which uses each thing that the interface offers."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch

import tpugraphs as tg
from scripts.simulate import tile_graph
from tpugraphs.model import registry
from tpugraphs.nn.features.examples import FeatureSet
from tpugraphs.nn.network import Network
from tpugraphs.nn.parts import Part
from tpugraphs.nn.recipes import Recipe
from tpugraphs.nn.scorer import Architecture

KERNEL = tile_graph()


@dataclass(frozen=True)
class Sizes:
    logs: np.ndarray

    @classmethod
    def of(cls, graph):
        return cls(np.log([np.prod(graph.config(index).output) for index in range(graph.num_configs)], dtype="f"))


class Line(Network):
    arch = "line"
    kind = "tile"
    features = FeatureSet("sizes", Sizes, Sizes)
    calibrated = gives_seconds = True
    graphs_a_step = 1

    def __init__(self, slope=-0.5):
        super().__init__(slope=slope)
        self.slope = torch.nn.Parameter(torch.tensor(slope))

    def forward(self, samples):
        return torch.cat([self.slope * self.tensor(sample.features.logs[sample.rows]) for sample in samples])

    def parts(self, pair):
        return [Part(float(np.diff(self.score(pair))[0]), (), "size")]


def trained(hooks=None, graphs=(KERNEL,), **options):
    """By default the loss is a multiple of the slope, so that Adam lowers it by the learning rate at each step."""
    tile = type("Tile", (Line,), hooks or {})
    registry._registered["line"] = {
        "layout": Architecture(type("Layout", (tile,), {"kind": "layout"})),
        "tile": Architecture(tile),
    }
    return tg.train(graphs, arch="line", **{"loss": lambda scores, _: -scores.std(), "weight_decay": 0} | options)


def moved(model):
    return -0.5 - model.ensembles["tile"].scorers[0].slope.item()


def recipe(**fields):
    return {"recipe": lambda self, data, from_scratch: Recipe(20, learning_rate=0.01, **fields)}


def test_the_recipe_sets_the_rate_which_the_user_can_override():
    # The cosine's mean is one half, and the first step is a whole one.
    assert moved(trained(recipe())) == pytest.approx(0.01 * 21 / 2, rel=1e-3)
    assert moved(trained(recipe(), learning_rate=0.02, steps=2)) == pytest.approx(0.02 * 3 / 2, rel=1e-3)


def test_weight_decay_shrinks_toward_zero():
    assert moved(trained(recipe(), steps=1, weight_decay=10)) == pytest.approx(0.01 - 0.01 * 10 * 0.5, rel=1e-3)


def test_the_l2_sp_penalty_holds_the_weights_near_their_start():
    assert abs(moved(trained(recipe(l2_sp=1e4)))) < 0.005


def test_the_ema_lags_and_resumes(tmp_path):
    def fail(event):
        assert event["step"] < 7

    assert moved(trained(recipe(ema_decay=0.1), steps=1)) == pytest.approx(0.009, rel=1e-3)
    with pytest.raises(AssertionError):
        trained(recipe(ema_decay=0.9), out=tmp_path, callbacks=[fail])
    assert moved(trained(recipe(ema_decay=0.9), out=tmp_path, resume=True)) == moved(trained(recipe(ema_decay=0.9)))


def test_the_start_is_kept_where_training_only_harms_and_patience_stops_early():
    options = {"loss": lambda scores, logs: -scores @ logs, "learning_rate": 1.0, "patience": 3, "validation_share": 1}
    model = trained(recipe(stable_phase=True), [tile_graph(1)], valid=[KERNEL], **options)
    assert moved(model) == 0
    assert [(record["step"], "chosen" in record) for record in model.metrics] == [
        (0, True),
        (1, False),
        (2, False),
        (3, False),
    ]


@pytest.mark.slow
def test_half_the_samples_of_a_searched_collection_ask_for_the_prior():
    asked = []

    def forward(self, samples):
        asked.extend(sample.search_prior for sample in samples)
        return Line.forward(self, samples)

    trained({"forward": forward}, [KERNEL], steps=20)
    assert not any(asked)
    asked.clear()
    trained({"forward": forward}, [replace(KERNEL, collection="layout:xla:default")], steps=100)
    assert 35 < sum(asked) < 65


def test_the_data_and_the_start_set_the_defaults():
    hooks = {
        "default_settings": classmethod(lambda cls, data: {"slope": -1.0 * len(data)}),
        "recipe": lambda self, data, from_scratch: Recipe(steps=len(data) if from_scratch else 1),
    }
    model = trained(hooks, [KERNEL, tile_graph(2)])
    assert model.ensembles["tile"].scorers[0].settings == {"slope": -2}
    assert len(tg.train([KERNEL, tile_graph(1)], init=model).metrics) == 1


def test_runtimes_come_from_scorers_that_give_seconds():
    model = trained(steps=1, learning_rate=1e-9, loss="pairwise")
    analytic = tg.train([], arch="analytic")
    expected = np.exp(Sizes.of(KERNEL).logs) ** -0.5
    np.testing.assert_allclose(tg.ensemble([model, model], [1, 3]).predict_runtime(KERNEL), expected, rtol=1e-5)
    with pytest.raises(tg.InputError, match=r"line\+analytic.*no unit of time"):
        tg.ensemble([model, analytic]).predict_runtime(KERNEL)


def test_an_ensembles_parts_are_its_members_by_weight():
    model = trained(steps=1, loss="pairwise")
    physical = tg.train([], arch="physical")
    pair = KERNEL.select([3, 4])
    costs = {part.what: part.cost for part in tg.ensemble([model, physical], [1, 3]).uncorrected_parts(pair)}
    assert costs.pop("size") == pytest.approx(np.diff(model.predict(pair))[0] / 4)
    assert costs == pytest.approx({part.what: 0.75 * part.cost for part in physical.uncorrected_parts(pair)})
