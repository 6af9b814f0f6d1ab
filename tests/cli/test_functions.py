import json
import sys

import pytest

MODULE = """
import jax, jax.numpy as jnp

def layer(x, w):
    return jnp.tanh(x @ w)

def bare():
    return jnp.tanh, jnp.ones((3, 3))

def example():
    print("loading")
    return layer, (jnp.ones((8, 16)), jnp.ones((16, 4)))
"""


@pytest.fixture(autouse=True)
def _users_module(tmp_path, monkeypatch):
    pytest.importorskip("jax", reason="the jax extra is not installed")
    (tmp_path / "my_layer.py").write_text(MODULE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.mark.parametrize(
    "target", [["my_layer:example"], ["my_layer.py:layer", "--arg", "f32[8,16]", "--arg", "f32[16, 4]"]]
)
def test_timing_on_the_cpu_ends_with_lines_that_apply_the_config(cli, target):
    outcome = json.loads(cli("tune", *target, "--measure", "time", "--budget", 3, "--json").out)
    assert (outcome["trials"], outcome["measured_by"]) == (3, "timing on the device cpu, in seconds")
    exec("\n".join(outcome["python"]), names := {})
    layer, arguments = sys.modules["my_layer"].example()
    assert (names["tuned"](*arguments) == layer(*arguments)).all()


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        (["my_layer:layer"], "--arg"),
        (["my_layer:bare"], "not in a tuple"),
        (["jax.numpy:tanh", "--arg", "f32[3,3]"], "nothing to tune"),
        (["my_layer:absent"], "absent"),
        (["my_layer:layer", "--arg", "8x16"], "not a type"),
    ],
)
def test_a_target_that_cannot_be_used(cli, target, cause):
    assert cause in cli("tune", *target, status=2).err
