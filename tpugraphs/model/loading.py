"""Models from run folders, and those that come with the package."""

import os
from pathlib import Path

from tpugraphs._base.atomic import PathLike, as_path
from tpugraphs._base.errors import InputError
from tpugraphs.evaluation.predictors import Predictor
from tpugraphs.model import registry
from tpugraphs.model.cost_model import CostModel
from tpugraphs.model.joining import as_model, ensemble
from tpugraphs.model.runs import read_run

SHIPPED = "shipped"
WEIGHTS = Path(__file__).with_name("weights")


def load_model(*runs: PathLike) -> CostModel:
    """The shipped weights, or the run in a folder, or the ensemble of several runs.

    In place of a folder, "shipped" stands for the shipped weights.
    """
    return ensemble([_load(run) for run in runs]) if runs else shipped()


def _load(run: PathLike) -> CostModel:
    if isinstance(run, list | tuple):
        raise InputError("each run is an argument of its own, as in load_model(*runs)")
    folder = as_path(run)
    word, _, arch = str(run).partition(":")
    if word == SHIPPED and not os.path.lexists(folder):
        return shipped(arch or registry.DEFAULT)
    return CostModel(*read_run(folder))


def shipped(arch: str = registry.DEFAULT) -> CostModel:
    if registry.name_of(arch) != registry.DEFAULT:
        raise InputError(f"no weights of {arch} are shipped, only those of {registry.DEFAULT}")
    return CostModel(*read_run(WEIGHTS))


def model_or_shipped(model: Predictor | None) -> CostModel:
    return load_model() if model is None else as_model(model)
