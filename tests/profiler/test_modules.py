"""Time by module, the whole program's figures, and what changed between two programs."""

import json
import sys

import pytest

from tests.profiler.timing.programs import array, bf16, f32, jax

# isort: split

from matplotlib.figure import Figure

import tpugraphs as tg
from tpugraphs.profiler.folding import folded

nn = pytest.importorskip("flax.linen", reason='needs pip install ".[dev]"')
jnp = jax.numpy


class Block(nn.Module):
    hidden: int

    @nn.compact
    def __call__(self, x):
        return x + nn.Dense(x.shape[-1], use_bias=False)(nn.relu(nn.Dense(self.hidden, use_bias=False)(x)))


class Net(nn.Module):
    layers: int
    hidden: int
    remat: bool

    @nn.compact
    def __call__(self, x):
        for number in range(self.layers):
            x = (nn.remat(Block) if self.remat else Block)(self.hidden, name=f"layers_{number}")(x)
        return nn.Dense(128, use_bias=False, name="head")(x)


def step(layers=4, hidden=2048, remat=False):
    net, x = Net(layers, hidden, remat), f32(4096, 512)
    gradient = jax.grad(lambda weights, x: jnp.square(net.apply(weights, x)).sum(), (0, 1))
    return tg.profile(gradient, jax.eval_shape(net.init, jax.random.key(0), x), x, tpu="v5e")


@pytest.mark.parametrize(("remat", "products"), [(False, 3), (True, 4)])
def test_repeated_layers_are_one_row_with_both_passes(remat, products):
    profile = step(remat=remat)
    rows = {row.scope: row for row in profile.scopes}
    assert rows.keys() - {"", "Net/layers_*"} == {"Net/layers_*/Dense_0", "Net/layers_*/Dense_1", "Net/head"}
    assert sum(row.seconds for row in profile.scopes) == pytest.approx(profile.seconds)
    widening = rows["Net/layers_*/Dense_1"]
    assert widening.flops == pytest.approx(4 * products * 2 * 4096 * 512 * 2048, rel=0.01)
    assert widening.backward_seconds / widening.forward_seconds == pytest.approx(products - 1, rel=0.35)
    assert "layers_* (4)" in str(profile)
    assert "Net/layers_3/Dense_0" in {line.scope for line in profile.lines}


def test_modules_without_names_go_by_their_classes():
    nnx = pytest.importorskip("flax.nnx", reason="needs a Flax whose NNX works with this JAX", exc_type=ImportError)

    class Layer(nnx.Module):
        def __init__(self, rngs):
            self.linear = nnx.Linear(256, 256, rngs=rngs)

        def __call__(self, x):
            return self.linear(x)

    class Stack(nnx.Module):
        def __init__(self, rngs):
            self.layers = nnx.List([Layer(rngs), Layer(rngs)])

        def __call__(self, x):
            for layer in self.layers:
                x = nnx.remat(lambda layer, x: layer(x))(layer, x)
            return x

    shape, state = nnx.split(Stack(nnx.Rngs(0)))
    profile = tg.profile(jax.grad(lambda state, x: jnp.square(nnx.merge(shape, state)(x)).sum()), state, f32(1024, 256))
    assert [row.scope for row in profile.scopes if row.scope] == ["Stack/Layer/Linear"]


def test_each_call_of_a_library_function_has_its_own_line():
    def twice(x, y):
        first = jax.nn.relu(x)
        return first, jax.nn.relu(y)

    start = twice.__code__.co_firstlineno
    lines = tg.profile(twice, f32(1024, 1024), f32(1024, 1024)).lines
    assert {line.source for line in lines} == {f"{__file__}:{start + 1}", f"{__file__}:{start + 2}"}


@pytest.mark.parametrize(
    ("products", "names"),
    [
        ({"w1": 1, "w2": 2, "w3": 1}, ["w1", "w2", "w3"]),
        ({"layer0": 1, "layer1": 1}, ["layer*"]),
        ({"b_0": 1, "b_1": 2, "b_2": 3, "b_0/c": 1, "b_1/c": 2, "b_2/c": 3}, ["b_*", "b_*/c"]),
        ({"h": 1, "h/0": 1, "h/1": 1, "h/0/fc": 1, "h/1/fc": 1}, ["h", "h/*", "h/*/fc"]),
    ],
)
def test_what_counts_as_repeated(products, names):
    assert sorted(set(folded(products).values()) - {""}) == names


def test_a_products_work_traffic_and_buffers():
    profile = tg.profile(jnp.dot, bf16(4000, 2048), bf16(2048, 1024), tpu="v5e")
    sizes = [2 * 4000 * 2048, 2 * 4000 * 1024, 2 * 2048 * 1024]
    assert (profile.flops, profile.bytes_moved) == pytest.approx((2 * 4000 * 2048 * 1024, sum(sizes)))
    assert profile.utilization == pytest.approx(profile.flops / profile.seconds / 197e12)
    assert [(it.bytes, it.is_argument) for it in profile.buffers] == list(zip(sizes, [True, False, True], strict=True))


def test_integers_are_judged_by_their_own_peak():
    eight = array("int8", 8192, 8192)
    profile = tg.profile(lambda a, b: jnp.dot(a, b, preferred_element_type="int32"), eight, eight, tpu="v5e")
    assert profile.utilization == pytest.approx(2 * 8192**3 / profile.seconds / 394e12)


def test_the_roofline_has_each_kernel_below_its_roof():
    profile, ax = tg.profile(lambda x, y: (x @ x, y + 1), bf16(4096, 4096), f32(4096, 1024)), Figure().subplots()
    tg.plots.roofline(profile, ax)
    intensities, speeds = ax.collections[0].get_offsets().T
    assert sorted(intensities) == pytest.approx([1 / 8, profile.ops[0].flops / profile.ops[0].bytes_moved])
    assert all(0.7 < 1e12 * speed / min(61.5e12, 450e9 * it) < 1 for it, speed in zip(intensities, speeds, strict=True))


def test_changes_add_up_and_name_the_module():
    before, after = step(), step(layers=6, hidden=1024)
    changes = after.against(before)
    assert changes.difference == pytest.approx(after.seconds - before.seconds)
    for rows in (changes.scopes, changes.lines, changes.opcodes):
        assert sum(row.difference for row in rows) == pytest.approx(changes.difference)
    assert {row.name for row in changes.scopes[:2]} == {"Net/layers_*/Dense_0", "Net/layers_*/Dense_1"}
    assert (before.against(step()).lines, "the same time" in str(before.against(before))) == ([], True)
    with pytest.raises(tg.InputError, match="a profile to compare with"):
        after.against("before.mlir")


def test_a_change_to_an_op_of_unknown_cost_is_not_called_a_gain():
    changes = tg.profile(jnp.fft.fft, f32(2048, 2048)).against(tg.profile(jnp.sort, f32(2048, 2048)))
    assert "the change is not known" in changes._tables()[0].title


def test_the_command_compares_two_versions_of_one_file(cli, tmp_path, monkeypatch):
    versions = {
        "old": ["y = x @ x", "y = jnp.sort(y)", "y = y @ x"],
        "new": ["# A comment moves every line.", "y = x @ x", "y = jnp.dot(y, x, precision='highest')"],
    }
    for folder, lines in versions.items():
        (tmp_path / folder).mkdir()
        body = "".join(f"    {line}\n" for line in lines)
        (tmp_path / folder / "layers.py").write_text(f"import jax.numpy as jnp\ndef f(x):\n{body}    return y\n")
        (tmp_path / folder / "versioned.py").write_text("from layers import f\n")
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)
    flags = "--arg", "f32[2048,2048]", "--json", "--report", "page.html"
    facts = json.loads(cli("profile", "new/versioned.py:f", "--against", "old/versioned.py:f", *flags).out)
    faster = {row["name"]: row["difference"] < 0 for row in facts["lines"] if abs(row["difference"]) > 1e-5}
    assert faster == {"layers.py:4 (gone)": True, "layers.py:5": False}
    assert facts["difference"] == pytest.approx(facts["after"]["seconds"] - facts["before"]["seconds"])
    assert "layers.py:4 (gone)" in (tmp_path / "page.html").read_text()
