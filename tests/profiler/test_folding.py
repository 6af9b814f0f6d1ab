import pytest

from tests.profiler.flax_net import profile_net

# isort: split

from tpugraphs.profiler.folding import fold_scopes


@pytest.mark.slow
@pytest.mark.parametrize(("remat", "matmuls"), [(False, 3), (True, 4)])
def test_repeated_layers_are_one_row_with_both_passes(remat, matmuls):
    profile = profile_net(remat=remat)
    rows = {row.scope: row for row in profile.scopes}
    assert rows.keys() - {"", "Net/layers_*"} == {"Net/layers_*/Dense_0", "Net/layers_*/Dense_1", "Net/head"}
    assert sum(row.seconds for row in profile.scopes) == pytest.approx(profile.seconds)
    widening = rows["Net/layers_*/Dense_1"]
    assert widening.flops == pytest.approx(4 * matmuls * 2 * 4096 * 512 * 2048, rel=0.01)
    assert widening.backward_seconds / widening.forward_seconds == pytest.approx(matmuls - 1, rel=0.35)
    assert "layers_* (4)" in str(profile)
    assert "Net/layers_3/Dense_0" in {line.scope for line in profile.lines}


@pytest.mark.parametrize(
    ("matmuls", "names"),
    [
        ({"w1": 1, "w2": 2, "w3": 1}, ["w1", "w2", "w3"]),
        ({"layer0": 1, "layer1": 1}, ["layer*"]),
        ({"b_0": 1, "b_1": 2, "b_2": 3, "b_0/c": 1, "b_1/c": 2, "b_2/c": 3}, ["b_*", "b_*/c"]),
        ({"h": 1, "h/0": 1, "h/1": 1, "h/0/fc": 1, "h/1/fc": 1}, ["h", "h/*", "h/*/fc"]),
    ],
)
def test_scopes_fold_only_where_layers_repeat(matmuls, names):
    assert sorted(set(fold_scopes(matmuls).values()) - {""}) == names
