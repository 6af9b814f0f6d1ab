"""Tuning JAX programs that are not in the corpus, against the TPU compiler's estimate."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import tpugraphs as tg
from scripts.results import recipes
from tpugraphs._base.atomic import atomic_write

COMPILES = 16


def _cycles(name: str) -> dict[str, list[float | None]]:
    """Both searches start with the default, which counts as one of their compiles."""
    from scripts.results.jax_programs import PROGRAMS

    function, arguments = PROGRAMS[name]()
    graph = tg.from_jax(function, *arguments)
    known = {}
    with tg.xla.Estimator(function, *arguments) as estimator:

        def estimate(config: object) -> float | None:
            if config not in known:
                known[config] = estimator(config)
            return known[config]

        tuner = tg.Tuner(graph)
        while len(tuner.trials) < COMPILES and (config := tuner.ask()) is not None:
            tuner.tell(config, estimate(config))
        drawn = 1 + np.random.default_rng(0).permutation(graph.num_configs - 1)[: COMPILES - 1]
        by_chance = [estimate(graph.config(index)) for index in (0, *drawn)]
    return {"tuner": [trial.runtime for trial in tuner.trials], "random search": by_chance}


def programs(data: tg.Dataset, work: Path) -> Iterator[str]:
    """Yield a table of what the tuner and random search gain on each program.

    Args:
        data: Not used, as the programs are in the repository.
        work: Where runs are kept.
    """
    from scripts.results.jax_programs import PROGRAMS

    rows = []
    gains = []
    for name in PROGRAMS:
        if not (kept := work / "programs" / f"{name}.json").exists():
            with atomic_write(kept) as scratch:
                scratch.write_text(json.dumps(_cycles(name)))
        found = json.loads(kept.read_text())
        gains.append([1 - min(filter(None, cycles)) / cycles[0] for cycles in found.values()])
        rows.append([name, f"{found['tuner'][0]:,.0f}", *(f"{gain:.1%}" for gain in gains[-1])])
    rows.append(["mean", "", *(f"{gain:.1%}" for gain in np.mean(gains, axis=0))])
    yield recipes.markdown(["program", "default's cycles", "tuner's gain", "random search's gain"], rows)
