from pathlib import Path

import numpy as np
import pytest

import tpugraphs as tg
from tpugraphs.data.collections import JAX_CORPUS
from tpugraphs.data.dataset import DEMO_DATA

DATA = tg.Dataset(Path(__file__).parents[1] / "data")


@pytest.mark.slow
def test_the_corpus_is_large_enough_and_split_by_family():
    train, valid = (list(DATA.graphs(JAX_CORPUS, split)) for split in ("train", "valid"))
    families = [{it.name.rpartition("_")[0] for it in split} for split in (train, valid)]
    assert families[0].isdisjoint(families[1])
    assert len(families[0] | families[1]) >= 10
    assert len({it.program.fingerprint for it in train + valid}) >= 150
    assert sum(it.num_configs for it in train + valid) >= 3000
    assert all(np.ptp(it.runtimes) and it.label_source == "estimated" for it in train + valid)


def test_the_demo_has_a_slice_of_it():
    for split in ("train", "valid"):
        sliced = tg.Dataset(DEMO_DATA).files(JAX_CORPUS, split)
        assert sliced
        assert all(it.read_bytes() == (DATA.root / it.relative_to(DEMO_DATA)).read_bytes() for it in sliced)


@pytest.mark.slow
def test_the_shipped_model_says_that_most_of_its_graphs_are_the_corpus():
    model = tg.load_model()
    trained_on = model.ensembles["layout"].provenance.trained_on
    corpus = DATA.graphs(JAX_CORPUS, "train") + DATA.graphs(JAX_CORPUS, "valid")
    generated = trained_on & {graph.program.fingerprint for graph in corpus}
    assert len(generated) > len(trained_on) / 2
    layout, tile = repr(model).split("; ")
    assert layout.endswith(f"trained on {len(trained_on)} graphs, most of them small generated programs")
    assert "generated" not in tile
