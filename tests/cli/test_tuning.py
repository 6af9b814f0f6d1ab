import importlib.util
import json
import sys

import pytest

USER_MODULE = """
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
    (tmp_path / "my_layer.py").write_text(USER_MODULE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def assert_tuned_function_is_equivalent(python_lines):
    namespace = {}
    exec("\n".join(python_lines), namespace)
    layer, arguments = sys.modules["my_layer"].example()
    assert (namespace["tuned"](*arguments) == layer(*arguments)).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    "target", [["my_layer:example"], ["my_layer.py:layer", "--arg", "f32[8,16]", "--arg", "f32[16, 4]"]]
)
def test_tune_on_the_cpu_prints_python_that_applies_the_config(cli, target):
    outcome = json.loads(cli("tune", *target, "--measure", "time", "--budget", 3, "--json").out)
    assert (outcome["trials"], outcome["measured_by"]) == (3, "timing on the device cpu, in seconds")
    assert_tuned_function_is_equivalent(outcome["python"])


@pytest.mark.slow
def test_tune_predicts_the_best_configs_without_a_tpu_or_its_compiler(cli, monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name, *rest: name != "libtpu" and find(name, *rest))
    outcome = json.loads(cli("tune", "my_layer:example", "--json").out)
    assert (outcome["predicted"], outcome["trials"], outcome["measured_by"]) == (True, 0, None)
    gains = [pick["predicted_gain"] for pick in outcome["predictions"]]
    assert gains == pytest.approx(sorted(gains, reverse=True), abs=1e-5)
    assert gains[0] >= 0
    assert_tuned_function_is_equivalent(outcome["python"])
    assert "Nothing was measured" in cli("tune", "my_layer:example").out
    assert "TPU compiler" in cli("tune", "my_layer:example", "--measure", "estimate", status=2).err


def test_tune_times_the_function_by_default_on_a_tpu(cli, monkeypatch):
    monkeypatch.setattr("jax.default_backend", lambda: "tpu")
    assert json.loads(cli("tune", "my_layer:example", "--budget", 1, "--json").out)["measured_by"].startswith("timing")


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
def test_tune_refuses_an_unusable_function_with_the_cause(cli, target, cause):
    assert cause in cli("tune", *target, status=2).err
