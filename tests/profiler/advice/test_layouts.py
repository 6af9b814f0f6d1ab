import pytest

import tpugraphs as tg


def test_layout_advice_gains_what_it_says(real_data):
    graph = tg.load(next(real_data.glob("npz/layout/nlp/random/test/*.npz")))
    before = tg.profile(graph, 1)
    advised = [advice for advice in before.advice if advice.config is not None]
    assert len(advised) > 1
    for advice in advised:
        assert tg.profile(graph, advice.config).seconds == pytest.approx(before.seconds * (1 - advice.gain), rel=1e-5)
        assert advice.index is None or graph.config(advice.index) == advice.config
