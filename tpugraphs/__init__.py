"""A learned cost model for the XLA compiler on TPUs.

The names in `__all__` here, in `plots`, in `pyg` and in `xla` are the public interface. Each is imported when
it is first used, so that reading a file never loads torch or JAX.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tpugraphs.errors import InputError as InputError
    from tpugraphs.evaluation.blending import blend as blend
    from tpugraphs.evaluation.comparison import compare as compare
    from tpugraphs.evaluation.evaluate import evaluate as evaluate
    from tpugraphs.evaluation.metrics import kendall_tau as kendall_tau
    from tpugraphs.evaluation.metrics import ordered_pair_accuracy as ordered_pair_accuracy
    from tpugraphs.evaluation.metrics import top_k_slowdown as top_k_slowdown
    from tpugraphs.evaluation.shortlisting import shortlist as shortlist
    from tpugraphs.graph.columns import NODE_COLUMNS as NODE_COLUMNS
    from tpugraphs.graph.decoding import decode_config as decode_config
    from tpugraphs.graph.description import describe as describe
    from tpugraphs.graph.graphs import Graph as Graph
    from tpugraphs.graph.layouts import COMPILER_DEFAULT as COMPILER_DEFAULT
    from tpugraphs.graph.layouts import Layout as Layout
    from tpugraphs.graph.ordering import ranking as ranking
    from tpugraphs.io.configs import load_config as load_config
    from tpugraphs.io.configs import save_config as save_config
    from tpugraphs.io.dataset import Dataset as Dataset
    from tpugraphs.io.export import to_arrow as to_arrow
    from tpugraphs.io.export import to_pyg as to_pyg
    from tpugraphs.loading import from_jax as from_jax
    from tpugraphs.loading import load as load
    from tpugraphs.loading import load_all as load_all
    from tpugraphs.model.cost_model import CostModel as CostModel
    from tpugraphs.model.joining import ensemble as ensemble
    from tpugraphs.model.loading import load_model as load_model
    from tpugraphs.model.registry import register as register
    from tpugraphs.profiling.profiles import profile as profile
    from tpugraphs.profiling.totals import physical_totals as physical_totals
    from tpugraphs.submitting import write_submission as write_submission
    from tpugraphs.training.crossval import crossval as crossval
    from tpugraphs.training.estimator import RuntimeRanker as RuntimeRanker
    from tpugraphs.training.train import train as train
    from tpugraphs.tuning.explain import explain as explain
    from tpugraphs.tuning.tuner import Tuner as Tuner

_NAMES = {
    "model.registry": ["register"],
    "errors": ["InputError"],
    "evaluation.blending": ["blend"],
    "evaluation.comparison": ["compare"],
    "evaluation.evaluate": ["evaluate"],
    "evaluation.metrics": ["kendall_tau", "ordered_pair_accuracy", "top_k_slowdown"],
    "evaluation.shortlisting": ["shortlist"],
    "graph.columns": ["NODE_COLUMNS"],
    "graph.decoding": ["decode_config"],
    "graph.description": ["describe"],
    "graph.graphs": ["Graph"],
    "graph.layouts": ["COMPILER_DEFAULT", "Layout"],
    "graph.ordering": ["ranking"],
    "io.configs": ["load_config", "save_config"],
    "io.dataset": ["Dataset"],
    "io.export": ["to_arrow", "to_pyg"],
    "loading": ["from_jax", "load", "load_all"],
    "model.cost_model": ["CostModel"],
    "model.joining": ["ensemble"],
    "model.loading": ["load_model"],
    "profiling.profiles": ["profile"],
    "profiling.totals": ["physical_totals"],
    "submitting": ["write_submission"],
    "training.crossval": ["crossval"],
    "training.estimator": ["RuntimeRanker"],
    "training.train": ["train"],
    "tuning.explain": ["explain"],
    "tuning.tuner": ["Tuner"],
}
_MODULES = {name: module for module, names in _NAMES.items() for name in names}
__all__ = sorted(_MODULES)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in _MODULES:
            return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
        if name in ("plots", "pyg", "xla"):
            return import_module(f"{__name__}.{name}")
        if name == "__version__":
            return import_module("importlib.metadata").version(__name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return list(__all__)
