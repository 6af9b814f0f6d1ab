"""A config has one gain, whichever command states it."""

import subprocess
import sys

import numpy as np
import pytest

import tpugraphs as tg
from tpugraphs.tuning.predicting import predict_best

jax = pytest.importorskip("jax", reason='needs pip install ".[jax]"')


def arrays(*shapes):
    return [jax.ShapeDtypeStruct(shape, "float32") for shape in shapes]


@pytest.fixture(scope="module")
def convnet():
    def network(images, filters, head):
        maps = jax.lax.conv_general_dilated(images, filters, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
        return jax.nn.relu(maps).reshape(len(images), -1) @ head

    return tg.from_jax(network, *arrays((100, 28, 28, 1), (3, 3, 1, 32), (28 * 28 * 32, 10)), candidates=40)


@pytest.mark.slow
def test_a_profile_has_the_time_that_predict_runtime_gives(convnet, model):
    predicted = model.predict_runtime(convnet)
    assert predicted.max() > 1.5 * predicted[0]
    np.testing.assert_allclose([tg.profile(convnet, index).seconds for index in range(0, 40, 3)], predicted[::3], 1e-5)


@pytest.mark.slow
def test_tune_and_a_profile_state_the_same_gain(convnet, model):
    default = tg.profile(convnet)
    for pick in predict_best(model, convnet, False, 0).picks:
        assert 1 - tg.profile(convnet, pick.config).seconds / default.seconds == pytest.approx(pick.gain, abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("tpu", ["v3", "v5e"])
def test_advice_has_the_time_of_the_profile_under_its_config(convnet, model, tpu):
    slow = tg.profile(convnet, int(model.predict(convnet).argmax()), tpu=tpu)
    advised = [advice for advice in slow.advice if advice.config]
    assert advised
    for advice in advised:
        assert advice.seconds == pytest.approx(tg.profile(convnet, advice.config, tpu=tpu).seconds, rel=1e-5)
        assert advice.gain == pytest.approx(1 - advice.seconds / slow.seconds)


def test_an_op_that_the_config_leaves_alone_keeps_its_time():
    def two_parts(x, w, apart):
        return jax.numpy.tanh(jax.numpy.tanh(x @ w) @ w), jax.numpy.sort(apart)

    graph = tg.from_jax(two_parts, *arrays((16, 1024), (1024, 1024), (64, 512)))
    slowest = int(np.argmax(tg.physical_totals(graph)["seconds"]))
    before = [op.seconds for op in tg.profile(graph, 0).ops if op.op == "sort"]
    after = [op.seconds for op in tg.profile(graph, slowest).ops if op.op == "sort"]
    assert before
    assert after == pytest.approx(before)


@pytest.mark.slow
@pytest.mark.parametrize("tpu", ["v3", "v6e"])
def test_no_config_takes_a_profile_past_the_chips_peak(convnet, tpu):
    default = tg.profile(convnet, tpu=tpu)
    for index in range(1, 40, 2):
        profile = tg.profile(convnet, index, tpu=tpu)
        assert profile.bandwidth_utilization <= 1
        assert profile.flops == pytest.approx(default.flops)
        assert profile.useful_seconds == pytest.approx(default.useful_seconds, rel=0.5)


def test_a_real_config_that_the_timing_model_overprices_stays_below_the_peak(real_data):
    graph = tg.load(real_data / "npz/layout/xla/default/train/efficientnet_b7_eval_batch_1.npz")
    profile = tg.profile(graph, int(graph.runtimes.argmax()))
    assert profile.bandwidth_utilization <= 1
    assert max(op.flops / op.seconds for op in profile.ops) <= profile.peak_flops


@pytest.mark.slow
def test_a_profile_without_another_config_imports_no_torch():
    code = "import sys, jax.numpy as np, tpugraphs as tg; x = np.ones((512, 512)); tg.profile(np.dot, x, x)"
    output = subprocess.check_output([sys.executable, "-c", code + "; print('torch' in sys.modules)"], text=True)
    assert output.strip() == "False"


def test_the_shipped_gate_closes_on_a_program_unlike_any_of_the_corpus(model):
    einsum = tg.from_jax(
        lambda a, b: jax.numpy.einsum("abcdef,fgdh->abcegh", a, b), *arrays((3, 5, 7, 11, 13, 170), (170, 9, 11, 300))
    )
    assert model.doubt(einsum) > 0.95
    assert model.network_share(einsum) < 0.2


@pytest.mark.parametrize("batch", [1, 128])
def test_a_filter_gradient_with_one_input_channel_costs_no_more_than_with_two(batch):
    def loss(filters, images):
        maps = jax.lax.conv_general_dilated(images, filters, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
        return (maps**2).sum()

    graphs = [tg.from_jax(jax.grad(loss), *arrays((3, 3, depth, 32), (batch, 64, 64, depth))) for depth in (1, 2)]
    one, two = (tg.physical_totals(graph)["seconds"][0].as_py() for graph in graphs)
    assert one <= 1.05 * two
