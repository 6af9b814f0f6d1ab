"""Pin the terms and inputs that stored runs read: python -m scripts.maintain.pin_terms

It adds those that tests/fixtures/pinned_terms.json lacks, and changes none that it has.
"""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

import tpugraphs as tg
from scripts.results import recipes
from tpugraphs.analytical.target import REVISION, V3, Target
from tpugraphs.analytical.tile.timing import TILE_TERMS
from tpugraphs.graph.ordering import config_hashes
from tpugraphs.nn.features.layout import LayoutFeatures
from tpugraphs.nn.features.layout_inputs import COSTS, INPUTS, SiteFeatures, situation_inputs
from tpugraphs.nn.features.search_prior import PRIOR_INPUTS
from tpugraphs.nn.features.tile import CONFIG_INPUTS, TILE_INPUTS, TileFeatures

PINNED = recipes.REPOSITORY / "tests/fixtures/pinned_terms.json"
_CONFIGS = 4


def _of_layouts(graph: tg.Graph, rows: np.ndarray, target: Target) -> Iterable[tuple[str, np.ndarray]]:
    features = LayoutFeatures.of(graph, target)
    yield "default's seconds", np.log([features.pricing.default_seconds])
    yield from zip(PRIOR_INPUTS, features.popularity.inputs.T, strict=True)
    for options in features.options[rows]:
        sites = SiteFeatures(features.pricing, features.pricing.under(options))
        yield from zip(COSTS, sites.costs.T, strict=True)
        yield from zip(INPUTS, situation_inputs(sites, features.static_inputs).T, strict=True)


def _of_tiles(graph: tg.Graph, rows: np.ndarray, target: Target) -> Iterable[tuple[str, np.ndarray]]:
    features = TileFeatures.of(graph.select(rows), target)
    yield "seconds", features.log_seconds
    yield from zip((f"share of {term}" for term in TILE_TERMS), features.busy.T, strict=True)
    yield from zip(TILE_INPUTS, features.view_x.T, strict=True)
    yield from zip(CONFIG_INPUTS, features.config_x.T[-len(CONFIG_INPUTS) :], strict=True)


def sums(graphs: Iterable[tg.Graph], revision: int) -> dict[str, float]:
    """Return a checksum for each term and input. Later values weigh more, so that swapping two changes it.

    Args:
        graphs: The graphs to sum over.
        revision: The revision of the analytical model.
    """
    totals: dict[str, float] = defaultdict(float)
    for graph in graphs:
        read = _of_layouts if graph.kind == "layout" else _of_tiles
        for name, values in read(graph, config_hashes(graph).argsort()[:_CONFIGS], replace(V3, revision=revision)):
            totals[name] += float(np.abs(values.ravel()) @ np.linspace(1, 2, values.size))
    return totals


def graphs_of(group: str) -> Iterable[tg.Graph]:
    """Return the graphs of a group.

    Args:
        group: One of `GROUPS`.
    """
    if group.startswith("corpus"):
        return (replace(tg.load(file), mandatory=group == "corpus") for file in recipes.corpus_files())
    return recipes.kernels(tg.Dataset()) if group == "real kernels" else map(tg.load, recipes.five_files(tg.Dataset()))


# The keys of pinned_terms.json. The second is the corpus with its layouts read as hints.
GROUPS = ("corpus", "corpus as wishes", "real layouts", "real kernels")

if __name__ == "__main__":
    pinned = json.loads(PINNED.read_bytes())
    by_group = pinned.setdefault(str(REVISION), {})
    for group in GROUPS:
        found = {name: float(f"{total:.7g}") for name, total in sums(graphs_of(group), REVISION).items()}
        by_group[group] = found | by_group.get(group, {})
    PINNED.write_text(json.dumps(pinned, indent=1) + "\n", encoding="utf-8")
