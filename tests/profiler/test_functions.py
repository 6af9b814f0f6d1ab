import json
import sys
from html.parser import HTMLParser

import numpy as np
import pytest

jax = pytest.importorskip("jax", reason='needs pip install ".[jax]"')
nn = pytest.importorskip("flax.linen", reason='needs pip install ".[dev]"')

from matplotlib.figure import Figure  # noqa: E402

import tpugraphs as tg  # noqa: E402
from scripts.results.steps import array, convolutional, perceptron, transformer  # noqa: E402


def flax_block(batch=64, width=200):
    """Flax's attention, a depthwise convolution and a group norm each hold the width in a form of their own."""
    layers = nn.Sequential(
        [
            nn.Dense(width),
            nn.MultiHeadDotProductAttention(4),
            nn.Conv(width, (1,), feature_group_count=width),
            nn.GroupNorm(4),
            nn.Dense(width),
        ]
    )
    x = array(batch, 128, 40)
    weights = jax.eval_shape(layers.init, jax.random.key(0), x)
    return jax.grad(lambda weights, x: (layers.apply(weights, x) ** 2).mean()), (weights, x)


def profiled(program, **sizes):
    function, arguments = program(**sizes)
    return tg.profile(function, *arguments)


def test_a_product_costs_what_its_sizes_say():
    profile = tg.profile(lambda x, w: x @ w, array(1000, 1024), w=array(1024, 1000))
    (dot,) = profile.ops
    # The result's 1,000 columns are stored as 1,024. The second operand is stored with its 1,024 along the lanes.
    assert dot.padding_bytes == pytest.approx(4 * 1000 * 24, rel=1e-3)
    assert dot.matrix_padding_seconds / dot.matrix_seconds == pytest.approx(24 / 1024)
    assert 1 < dot.seconds / (2 * 1000 * 1024 * 1024 / 61.5e12) < 1.4
    assert (dot.op, dot.type, dot.bound) == ("dot", "f32[1000,1000]", "matrix unit")
    assert tg.profile(lambda x: x + x, array(1024, 1024)).ops[0].bound == "memory"


@pytest.mark.parametrize(
    ("program", "sizes", "scope"),
    [(convolutional, {}, "Net/Conv_1"), (transformer, {}, "mlp"), (perceptron, {"batch": 400, "devices": 4}, "")],
)
def test_from_a_function_to_a_profile_and_a_runtime(model, program, sizes, scope):
    function, arguments = program(**sizes)
    graph = tg.from_jax(function, *arguments, candidates=20)
    profile = tg.profile(graph)
    assert sum(line.seconds for line in profile.lines) == pytest.approx(profile.seconds)
    assert all("steps.py:" in line.source for line in profile.lines[:5])
    assert scope in [line.scope for line in profile.lines[:5]]
    assert model.predict_runtime(graph)[0] == pytest.approx(profile.seconds)


def test_a_scan_counts_its_trips():
    four, eight, twelve = (profiled(transformer, layers=layers).seconds for layers in (4, 8, 12))
    assert twelve - eight == pytest.approx(eight - four, rel=0.05)
    assert eight - four > 0.8 * four


def test_a_data_parallel_step_costs_one_devices_share_and_its_links():
    profile = profiled(perceptron, batch=400, devices=4)
    links = sum(op.link_seconds for op in profile.ops)
    assert profile.seconds - links == pytest.approx(profiled(perceptron, batch=100).seconds, rel=0.05)
    assert links > 1.5 * 4 * (784 + 2 * 200) * 200 / 82e9
    assert "Grow each device's batch from 100 to 128" in [advice.change for advice in profile.advice]


@pytest.mark.parametrize(
    ("program", "sizes", "name", "new", "per"),
    [
        (convolutional, {"batch": 100}, "batch", 128, "example"),
        # The images' sides and the channels are 32 too, and stay so.
        (convolutional, {"batch": 32}, "batch", 128, "example"),
        (convolutional, {"batch": 64, "channels": 64}, "channels", 128, "unit of work"),
        (transformer, {"width": 256, "length": 100}, "length", 128, "unit of work"),
        (flax_block, {"width": 200}, "width", 256, "unit of work"),
        (perceptron, {"batch": 200, "width": 200}, "width", 256, "unit of work"),
        (perceptron, {"batch": 1024, "width": 130}, "width", 128, "run"),
        (perceptron, {"batch": 130, "width": 512}, "batch", 128, "run"),
    ],
)
def test_a_size_that_is_changed_as_advised_gains_what_was_said(program, sizes, name, new, per):
    before, after = profiled(program, **sizes), profiled(program, **sizes | {name: new})
    (advice,) = (found for found in before.advice if (found.size, found.new_size, found.per) == (sizes[name], new, per))
    more = {"run": 1, "example": new / sizes[name], "unit of work": after.useful_seconds / before.useful_seconds}[per]
    assert after.seconds == pytest.approx(advice.seconds, rel=0.02)
    assert 1 - after.seconds / more / before.seconds == pytest.approx(advice.gain, abs=0.02)


def test_a_size_is_not_shrunk_just_to_do_less():
    def decode(query, keys, values, weights):
        scores = jax.nn.softmax(jax.numpy.einsum("bhe,bthe->bht", query, keys))
        return jax.numpy.einsum("bht,bthe->bhe", scores, values).reshape(3, -1) @ weights.astype("bfloat16")

    query, cache = (jax.ShapeDtypeStruct(shape, "bfloat16") for shape in ((3, 32, 80), (3, 2000, 32, 80)))
    profile = tg.profile(decode, query, cache, cache, jax.ShapeDtypeStruct((2560, 32000), "int8"), tpu="v6e")
    assert [advice.change for advice in profile.advice if advice.size == 2000] == []
    changes = [advice.change for advice in profiled(perceptron, batch=150, width=512).advice]
    assert "Shrink the batch from 150 to 128, which is 15% less work" in changes


@pytest.mark.filterwarnings("error")
def test_what_rankers_do_not_know_is_no_warning_of_a_profile():
    profile = tg.profile(
        lambda x: jax.lax.top_k(jax.lax.erf(x.astype("float32")), 2), array(8, 256, dtype="float8_e5m2")
    )
    assert ({op.op for op in profile.ops}, profile.unknown_costs) == ({"erf", "topk"}, [])


def test_sizes_that_fit_and_those_of_the_data_get_no_advice():
    profile = profiled(convolutional, batch=128, channels=128)
    assert [advice.size for advice in profile.advice if advice.size] == []
    assert "The input's 3 features or channels are padded too, but the data sets them." in profile.notes


def test_a_forced_layout_shows_as_a_copy_and_is_advised_away():
    graph = tg.from_jax(lambda x, a, b: jax.numpy.tanh(x @ a) @ b, array(4096, 512), array(512, 512), array(512, 512))
    assert tg.profile(graph).copies == []
    profile = tg.profile(graph, int(np.argmax(tg.physical_totals(graph)["seconds"])))
    assert profile.copies[0].type == "f32[4096,512]" and profile.copies[0].seconds > 0.05 * profile.seconds
    assert sum(copy.seconds for copy in profile.copies) == pytest.approx(sum(op.copy_seconds for op in profile.ops))
    assert profile.advice[0].seconds == pytest.approx(tg.profile(graph).seconds)


@pytest.mark.parametrize("function", [lambda x: x, lambda x: x.sum(), lambda x: x[:0] @ x.T])
def test_a_program_with_next_to_no_work_has_a_profile(function):
    profile = tg.profile(function, array(3, 3))
    assert 1e-7 < profile.seconds < 2e-6
    assert "an estimated" in str(profile)


def test_the_plots_bars_add_up_to_the_time():
    profile, ax = profiled(convolutional), Figure().subplots()
    tg.plots.profile(profile, ax)
    assert sum(bar.get_width() for bar in ax.patches) == pytest.approx(1e3 * profile.seconds)


def test_the_command_takes_a_function_and_its_names_stay_text(cli, tmp_path, monkeypatch):
    name = "<script>alert`1`<img src=x>$x^$"
    code = f"import jax\nprint('noise')\ndef f(x):\n    with jax.named_scope({name!r}):\n        return x @ x.T\n"
    (tmp_path / "profiled_module.py").write_text(code)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)
    flags = ("--arg", "f32[100,200]", "--json", "--report", "page.html", "--plot", "plot.png")
    (line,) = json.loads(cli("profile", "profiled_module:f", *flags).out)["lines"]
    assert (line["source"], line["scope"]) == (f"{tmp_path}/profiled_module.py:5", name)
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    parser, tags, texts = HTMLParser(), [], []
    parser.handle_starttag, parser.handle_data = lambda tag, attributes: tags.append((tag, attributes)), texts.append
    parser.feed((tmp_path / "page.html").read_text(encoding="utf-8"))
    assert f"profiled_module.py:5 {name}" in texts
    assert [dict(attributes)["src"][:5] for tag, attributes in tags if tag in ("img", "script")] == ["data:"] * 2
