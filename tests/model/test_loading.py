import subprocess
import sys

import pytest

RANK_AND_LIST_MODULES = """
import sys
import tpugraphs as tg
graph = tg.load(sys.argv[1])
model = tg.load_model()
model.predict(graph, search_prior=True)
model.update(graph, [0, 1], graph.runtimes[:2]).predict(graph)
print(*sys.modules)
"""


@pytest.mark.slow
def test_loading_a_model_and_ranking_import_nothing_of_the_profiler(layout_file):
    modules = subprocess.check_output([sys.executable, "-c", RANK_AND_LIST_MODULES, layout_file], text=True).split()
    assert "tpugraphs.model.cost_model" in modules
    assert [module for module in modules if module.startswith("tpugraphs.profiler")] == []
