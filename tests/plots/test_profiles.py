import pytest
from matplotlib.figure import Figure

from tests.profiler.timing.programs import bf16, f32

# isort: split

import tpugraphs as tg
from scripts.results.steps import convolutional


@pytest.mark.slow
def test_a_profiles_bars_add_up_to_its_time():
    function, arguments = convolutional()
    profile = tg.profile(function, *arguments)
    ax = Figure().subplots()
    tg.plots.profile(profile, ax)
    assert sum(bar.get_width() for bar in ax.patches) == pytest.approx(1e3 * profile.seconds)


def test_the_roofline_has_each_kernel_below_its_roof():
    profile = tg.profile(lambda x, y: (x @ x, y + 1), bf16(4096, 4096), f32(4096, 1024))
    ax = Figure().subplots()
    tg.plots.roofline(profile, ax)
    intensities, speeds = ax.collections[0].get_offsets().T
    assert sorted(intensities) == pytest.approx([1 / 8, profile.ops[0].flops / profile.ops[0].bytes_moved])
    for intensity, speed in zip(intensities, speeds, strict=True):
        roof = min(61.5e12, 450e9 * intensity)
        assert 0.7 < 1e12 * speed / roof < 1
