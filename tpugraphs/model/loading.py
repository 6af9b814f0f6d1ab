"""Loading a `CostModel` from run folders, from the Hugging Face Hub, or from the weights that come with the package."""

import os
from pathlib import Path

from tpugraphs._base.errors import InputError, convert_os_errors
from tpugraphs._base.paths import PathLike, as_path
from tpugraphs.evaluation.predictors import Predictor
from tpugraphs.model import registry
from tpugraphs.model.competition_folder import is_competition_folder, read_competition
from tpugraphs.model.cost_model import CostModel, as_cost_model, ensemble
from tpugraphs.model.hub import HUB_PREFIX, download_run
from tpugraphs.model.runs import read_run

# The word that stands for the shipped weights in place of a folder, and the run folder that holds them.
SHIPPED = "shipped"
WEIGHTS = Path(__file__).with_name("weights")


def load_model(*runs: PathLike) -> CostModel:
    """Load the shipped weights, a saved run, or the ensemble of several runs.

    Nothing is unpickled or imported, so a run of a user's class needs `register` first.

    Args:
        *runs: Folders that `train`, `compete` or `CostModel.save` wrote, in this release or an earlier one.
            "hf://OWNER/NAME" is such a folder on the Hugging Face Hub, and may go on with "@REVISION" and "/FOLDER";
            it needs `huggingface_hub`. The word "shipped" stands for the shipped weights, unless a folder has that
            name. With no argument, those are loaded.

    Returns:
        The model. Several runs are combined with equal weights, as by `ensemble`.

    Raises:
        InputError: A folder is not a run, or is unfinished, damaged or from a later release, or its architecture is
            not registered, or a download fails.

    Example:
        >>> import tempfile
        >>> import tpugraphs as tg
        >>> model = tg.load_model()
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     model.save(folder)
        ...     again = tg.load_model(folder)
        ...     both = tg.load_model(folder, "shipped")
    """
    if not runs:
        return shipped()
    return ensemble([_load_run(run) for run in runs])


def shipped(arch: str = registry.DEFAULT) -> CostModel:
    """Load the weights that come with the package.

    Args:
        arch: The architecture that is asked for, as in "shipped:gnn".

    Returns:
        The shipped model.

    Raises:
        InputError: `arch` is not the default architecture, the only one with shipped weights.
    """
    if registry.name_of(arch) != registry.DEFAULT:
        raise InputError(f"no weights of {arch} are shipped, only those of {registry.DEFAULT}")
    return CostModel(*read_run(WEIGHTS))


def model_or_shipped(model: Predictor | None) -> CostModel:
    """Resolve an optional `model` argument.

    Args:
        model: Any object with `predict(graph)`, or None for the shipped weights.

    Returns:
        The same as a `CostModel`.
    """
    return shipped() if model is None else as_cost_model(model)


def _load_run(run: PathLike) -> CostModel:
    if isinstance(run, list | tuple):
        raise InputError("each run is an argument of its own, as in load_model(*runs)")
    folder = download_run(run) if isinstance(run, str) and run.startswith(HUB_PREFIX) else as_path(run)
    prefix, _, arch = str(run).partition(":")
    if prefix == SHIPPED and not os.path.lexists(folder):
        return shipped(arch or registry.DEFAULT)
    with convert_os_errors(folder):
        if is_competition_folder(folder):
            return read_competition(folder)
    return CostModel(*read_run(folder))
