"""The shipped rates against times measured on TPUs. They were fitted to most, so this guards and does not judge."""

import numpy as np
import pytest

pytest.importorskip("jax", reason='needs pip install ".[jax]"')

import tpugraphs as tg
from scripts.timing import judging, sources
from scripts.timing.whole_programs import PROGRAMS
from tpugraphs.profiler.timing.chips import chip_named


def test_whole_programs_on_v6e():
    ratios = np.array(
        [1e3 * tg.profile(function, *args, tpu="v6e").seconds / ms for ms, function, args in PROGRAMS.values()]
    )
    factors = np.maximum(ratios, 1 / ratios)
    assert np.median(factors) < 1.09 and factors.max() < 1.5


@pytest.fixture(scope="module")
def measured(real_data):
    if not (real_data / "timings").is_dir():
        pytest.skip("the data has no folder `timings`")
    return sources.sources(real_data)


@pytest.mark.parametrize(
    ("table", "chip", "every", "most"),
    [
        (sources.SWEEPS, "v4", 97, 1.15),
        (sources.SMALL, "v5e", 5, 1.15),
        (sources.KERNELS, "v5p", 1, 1.2),
        (sources.LAYERS, "v7x", 19, 1.25),
        (sources.DATASET, "v3", 1, 1.1),
    ],
)
def test_the_tables_of_times(measured, table, chip, every, most):
    rows = list(map(judging.counted, [it for it in measured if (it.table, it.chip) == (table, chip)][::every]))
    seconds = judging.estimates(rows, {row.kind: {chip: chip_named(chip).rates} for row in rows})
    assert judging.median(rows, judging.factors(rows, seconds)) < most
