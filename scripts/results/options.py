"""The analytical model on what a genetic search hides: configs drawn uniformly, and options that it abandoned."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy.stats import mannwhitneyu

import tpugraphs as tg
from scripts.results import contenders, recipes
from tpugraphs.evaluation.option_fit import OptionSample
from tpugraphs.graph.graphs import LayoutGraph
from tpugraphs.graph.ordering import ranking
from tpugraphs.model.correction.probing import with_options
from tpugraphs.nn.features.search_prior import SearchPrior

_UNIFORM_CONFIGS = 2000
# In even shares of a knob's configs: an option is abandoned below the first, and kept above the second.
_ABANDONED = 0.2
_KEPT = 0.4
# In log runtime. Smaller differences are rounding.
_TIE = 1e-9
_TEST_FILES = {
    "layout:nlp:default": "3a0c5517a87df8d82fd637b83298a3ba",
    "layout:xla:default": "cd708819d3f5103afd6460b15e74eaf3",
}


def uniform_tau(model: tg.CostModel, graph: LayoutGraph) -> float:
    """Tau on configs that take each knob's options evenly, with ties broken as in a submission.

    Those were not measured. A config's label is the sum of its options' measured effects, so interactions are missing.

    Args:
        model: To evaluate.
        graph: A labelled graph, from whose own configs the effects are fitted.
    """
    knobs = graph.knobs
    effects, _ = OptionSample.of(graph, np.zeros(graph.num_configs)).fit()
    options = np.random.default_rng(0).integers(knobs.option_counts, size=(_UNIFORM_CONFIGS, len(knobs)))
    uniform = with_options(graph, options)
    ranks = ranking(uniform, model.predict(uniform)).argsort()
    return tg.kendall_tau(ranks, knobs.totals(np.expm1(effects), options))


def abandoned_auc(model: tg.CostModel, graph: LayoutGraph) -> float:
    """The chance that an option which the search abandoned is predicted to cost more than one that it kept.

    An option's cost is that of a change to it from the config with every knob's commonest option. A tie counts half.

    Args:
        model: To evaluate.
        graph: One of a `default` collection. It needs no labels.
    """
    knobs = graph.knobs
    prior = SearchPrior(graph.knobs)
    even_shares = (prior.shares * prior.offered)[:-1]
    commonest = np.array([shares.argmax() for shares in np.split(even_shares, knobs.option_starts[1:])])
    scores = model.predict(with_options(graph, knobs.moves(commonest)))
    costs = np.round((scores - scores[commonest[0]]) / _TIE)
    abandoned = costs[even_shares < _ABANDONED]
    kept = costs[even_shares > _KEPT]
    return float(mannwhitneyu(abandoned, kept).statistic / len(abandoned) / len(kept))


def unlabelled_graph(data: tg.Dataset, collection: str) -> LayoutGraph:
    """The test graph of a `default` collection that the docs report on.

    Args:
        data: The real dataset.
        collection: `layout:nlp:default` or `layout:xla:default`.
    """
    files = {file.stem: file for file in data.files(collection, "test")}
    if (name := _TEST_FILES[collection]) not in files:
        raise SystemExit(f"{data.root} lacks {name}.npz, of {collection}'s test split")
    return tg.load(files[name])


def options(data: tg.Dataset, work: Path) -> Iterator[str]:
    """Yield the tables of both figures, for the models that learn nothing.

    Args:
        data: The real dataset.
        work: Where runs are kept.
    """
    models = {each.name: each.train(work, []) for each in contenders.ALL if not each.learns}
    graphs = [tg.load(file) for file in recipes.five_files(data)]
    rows = {name: [uniform_tau(model, graph) for graph in graphs] for name, model in models.items()}
    yield contenders.table("Tau on uniform configs, labelled by measured option effects.", recipes.SHORT_NAMES, rows)

    tests = [unlabelled_graph(data, collection) for collection in _TEST_FILES]
    rows = {name: [abandoned_auc(model, graph) for graph in tests] for name, model in models.items()}
    yield contenders.table(
        "AUC of abandoned options in unlabelled test files.", [graph.collection for graph in tests], rows
    )
