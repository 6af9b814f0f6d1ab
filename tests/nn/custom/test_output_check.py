"""Stored weights never run under a user's code that now gives other outputs."""

import copy
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from torch_geometric.nn import SAGEConv

import tpugraphs as tg
from tests.model import stored_classes
from tests.model.stored_classes import Shared, Unshared, consumers
from tpugraphs.graph.opcodes import OPCODE_IDS

pytestmark = pytest.mark.slow

FIXTURES = Path(__file__).parents[2] / "fixtures"
GRAPHS = [tg.load(FIXTURES / f"format-3/{kind}.npz") for kind in ("layout", "tile")]
FORWARD = Unshared.forward


def producers(self, graph):
    return np.bincount(graph.program.edge_index[:, 0], minlength=graph.num_nodes)[:, None]


def more_at_loops(self, graph):
    return consumers(graph) + (graph.program.node_opcode == OPCODE_IDS["while"])[:, None]


def squaring_its_column(self, batch):
    batch.x[:, -1] **= 2
    return FORWARD(self, batch)


EDITS = {
    "other columns": (Shared, "node_features", producers, "node_features"),
    "columns that differ by 1%": (Shared, "node_features", lambda _, graph: 1.01 * consumers(graph), "node_features"),
    "columns that differ at one opcode": (Unshared, "node_features", more_at_loops, "node_features"),
    "columns that fail": (Unshared, "node_features", lambda _, graph: 1 / 0, "node_features"),
    "another aggregation": (Shared, "layer", lambda _, width: SAGEConv(width, width, aggr="max"), "layer"),
    "another activation": (Unshared, "activation", lambda _, x: x.sin(), "forward"),
    "another use of the columns": (Unshared, "forward", squaring_its_column, "forward"),
    "another reach": (Unshared, "hops", 2, "forward"),
}


@pytest.fixture(autouse=True)
def _registered(_own_registry):
    register()


def register():
    for cls in (Shared, Unshared):
        tg.register(cls.__name__.lower(), cls, overwrite=True)


def stop(event):
    raise KeyboardInterrupt


@pytest.mark.parametrize(("cls", "name", "edited", "part"), EDITS.values(), ids=EDITS)
def test_an_edited_class_is_refused_until_it_is_changed_back(tmp_path, monkeypatch, cls, name, edited, part):
    model = tg.train(GRAPHS, arch=cls, steps=2, out=tmp_path)
    pickled = pickle.dumps(model)
    with monkeypatch.context() as patch:
        patch.setattr(cls, name, edited, raising=False)
        register()
        with pytest.raises(tg.InputError, match=rf"{cls.__name__}\.{part} has changed"):
            tg.load_model(tmp_path)
        if name != "hops":  # A pickle holds those.
            with pytest.raises(tg.InputError, match=rf"{cls.__name__}\.{part} has changed"):
                pickle.loads(pickled)
    register()
    np.testing.assert_array_equal(tg.load_model(tmp_path).predict(GRAPHS[0]), model.predict(GRAPHS[0]))


def test_a_training_does_not_resume_under_an_edited_forward(tmp_path, monkeypatch):
    with pytest.raises(KeyboardInterrupt):
        tg.train(GRAPHS, arch=Unshared, steps=4, out=tmp_path, callbacks=[stop])
    monkeypatch.setattr(Unshared, "activation", lambda _, x: x.relu())
    with pytest.raises(tg.InputError, match=r"Unshared\.forward has changed"):
        tg.train(GRAPHS, arch=Unshared, steps=4, out=tmp_path, resume=True)


def test_a_run_belongs_to_the_code_that_trained_it_and_not_to_that_at_its_saving(tmp_path, monkeypatch):
    model = tg.train(GRAPHS, arch=Shared, steps=2)
    with monkeypatch.context() as patch:
        patch.setattr(stored_classes, "consumers", lambda graph: 1000 * consumers(graph))
        tg.ensemble([model, model]).save(tmp_path)
        for call in (lambda: tg.load_model(tmp_path), lambda: tg.train(GRAPHS, init=model)):
            with pytest.raises(tg.InputError, match=r"Shared\.node_features has changed"):
                call()
    np.testing.assert_allclose(tg.load_model(tmp_path).predict(GRAPHS[0]), model.predict(GRAPHS[0]))


def projecting(draw):
    class Projecting(Unshared):
        def __init__(self):
            super().__init__()
            self.projection = torch.tensor(draw()).float()

        def activation(self, x):
            return x.tanh() @ self.projection

    return Projecting


def test_what_a_constructor_draws_from_numpy_is_the_same_at_each_load(tmp_path):
    np.random.seed(5)
    scores = tg.train(GRAPHS, arch=projecting(lambda: np.random.randn(2, 2)), steps=2, out=tmp_path).predict(GRAPHS[0])
    np.testing.assert_array_equal(tg.load_model(tmp_path).predict(GRAPHS[0]), scores)
    assert np.random.rand() == np.random.RandomState(5).rand()


def test_a_draw_that_no_seed_reaches_is_refused_before_the_training():
    cls = projecting(lambda: np.random.default_rng().normal(size=(2, 2)))
    with pytest.raises(tg.InputError, match=r"Projecting\.forward depends on a value that is not in its state dict"):
        tg.train(GRAPHS, arch=cls, callbacks=[lambda event: pytest.fail("it trained")])


def test_state_that_a_run_cannot_hold_is_named(tmp_path, caplog):
    class Counting(Unshared):
        steps = 0

        def activation(self, x):
            self.steps += self.training
            return (1 + self.steps) * x.tanh()

    class Extra(Counting):
        def get_extra_state(self):
            return {"steps": self.steps}

        def set_extra_state(self, state):
            self.steps = state["steps"]

    tg.train(GRAPHS[:1], arch=Counting, steps=2)
    assert "Counting.forward depends on a value that is not in its state dict" in caplog.text
    with pytest.raises(tg.InputError, match=r"only tensors, and module\._extra_state is none"):
        tg.train(GRAPHS[:1], arch=Extra, steps=2, out=tmp_path)


def test_an_edit_that_only_rounds_otherwise_is_no_change(tmp_path, monkeypatch):
    scores = tg.train(GRAPHS, arch=Unshared, steps=2, out=tmp_path).predict(GRAPHS[0])
    monkeypatch.setattr(Unshared, "activation", lambda _, x: 2 * (2 * x).sigmoid() - 1)
    np.testing.assert_allclose(tg.load_model(tmp_path).predict(GRAPHS[0]), scores, rtol=1e-5)


def test_a_module_that_draws_random_numbers_as_it_scores_still_loads(tmp_path, monkeypatch):
    monkeypatch.setattr(Unshared, "activation", lambda _, x: torch.nn.functional.dropout(x, 0.5))
    tg.train(GRAPHS, arch=Unshared, steps=2, out=tmp_path)
    assert "unshared" in repr(tg.load_model(tmp_path))


def test_columns_that_are_looked_up_by_name_load_and_leave_the_forward_checked(tmp_path, monkeypatch, caplog):
    table = {graph.name: consumers(graph) for graph in GRAPHS}
    monkeypatch.setattr(Unshared, "node_features", lambda _, graph: table[graph.name])
    scores = tg.train(GRAPHS, arch=Unshared, steps=2, out=tmp_path).predict(GRAPHS[0])
    assert "Unshared.node_features fails on a small generated graph" in caplog.text
    np.testing.assert_array_equal(tg.load_model(tmp_path).predict(GRAPHS[0]), scores)
    monkeypatch.setattr(Unshared, "activation", lambda _, x: x.relu())
    with pytest.raises(tg.InputError, match=r"Unshared\.forward has changed"):
        tg.load_model(tmp_path)


def test_the_manifest_can_let_an_edit_through(tmp_path, monkeypatch):
    scores = tg.train(GRAPHS[:1], arch=Unshared, steps=2, out=tmp_path).predict(GRAPHS[0])
    monkeypatch.setattr(Unshared, "activation", lambda _, x: x.relu())
    manifest = json.loads((tmp_path / "run.json").read_bytes())
    manifest["ensembles"]["layout"]["members"][0]["check_outputs"] = False
    (tmp_path / "run.json").write_text(json.dumps(manifest))
    assert not np.allclose(tg.load_model(tmp_path).predict(GRAPHS[0]), scores)


@pytest.mark.parametrize("arch", ["shared", "unshared"])
@pytest.mark.parametrize("stored", sorted(FIXTURES.glob("own-models-*")), ids=lambda folder: folder.name)
def test_stored_runs_of_users_classes_open_with_their_scores(stored, arch):
    model = tg.load_model(stored / arch)
    expected = json.loads((stored / "scores.json").read_bytes())[arch]
    for graph, scores in zip(GRAPHS, expected, strict=True):
        np.testing.assert_allclose(model.predict(graph)[:20], scores, rtol=1e-5)
        assert not model.gives_runtime(graph)  # They were trained with the hinge loss.


def test_a_run_of_format_3_still_refuses_an_edited_layer(monkeypatch):
    monkeypatch.setattr(Shared, "layer", EDITS["another aggregation"][2])
    with pytest.raises(tg.InputError, match=r"Shared\.layer has changed"):
        tg.load_model(FIXTURES / "own-models-1.2/shared")


def test_an_unfinished_run_of_format_3_goes_on(tmp_path):
    folder = shutil.copytree(FIXTURES / "own-models-1.2/unfinished", tmp_path / "run")
    events = []
    tg.train(GRAPHS[1:], steps=4, out=folder, resume=True, callbacks=[events.append])
    assert [event["step"] for event in events] == [3, 4]


def test_a_model_is_copied_under_an_edited_class_and_still_knows_its_own_code(monkeypatch):
    model = tg.train(GRAPHS[:1], arch=Unshared, steps=2)
    monkeypatch.setattr(Unshared, "activation", lambda _, x: x.relu())
    copied = copy.deepcopy(model)
    with pytest.raises(tg.InputError, match=r"Unshared\.forward has changed"):
        tg.train(GRAPHS[:1], init=copied)
