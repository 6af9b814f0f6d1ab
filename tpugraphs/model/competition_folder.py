"""The output folder of `compete`, as far as it is a model.

compete.json         the plan, which marks the folder
models/COLLECTION/   a run for each of Kaggle's collections, such as models/tile-xla
models/layout/       a run for layout graphs of any other collection, or of none
"""

from dataclasses import replace
from pathlib import Path

from tpugraphs._base.errors import InputError
from tpugraphs.data.collections import KAGGLE_COLLECTIONS, KAGGLE_LAYOUT_COLLECTIONS, KAGGLE_TILE_COLLECTION
from tpugraphs.model.cost_model import CostModel
from tpugraphs.model.measurement_store import merge_stores
from tpugraphs.model.run_folder import MANIFEST
from tpugraphs.model.runs import read_run

COMPETITION_PLAN = "compete.json"
MODELS = "models"
# It stands in the place of a collection's name, for all other layout graphs.
OTHER_LAYOUTS = "layout"


def folder_name(collection: str) -> str:
    """Return a collection's name in a form that every file system allows.

    Args:
        collection: A name such as "tile:xla".

    Returns:
        A name such as "tile-xla".
    """
    return collection.replace(":", "-")


def model_folder(out: Path, collection: str) -> Path:
    """Return where the run that ranks a collection is saved.

    Args:
        out: The competition's output folder.
        collection: One of Kaggle's, or `OTHER_LAYOUTS`.

    Returns:
        A path such as `out/models/tile-xla`.
    """
    return out / MODELS / folder_name(collection)


def is_competition_folder(folder: Path) -> bool:
    """Tell a competition's folder from a run's.

    Args:
        folder: It need not exist.

    Returns:
        Whether `compete` began there, and it is no run itself.
    """
    return (folder / COMPETITION_PLAN).is_file() and not (folder / MANIFEST).exists()


def read_competition(out: Path) -> CostModel:
    """Load a competition's runs as one model.

    Args:
        out: The competition's output folder.

    Returns:
        A model that ranks each graph with the weights for its collection, as the submission does.

    Raises:
        InputError: `compete` has not finished there, or a run cannot be loaded.
    """
    if not all((model_folder(out, collection) / MANIFEST).exists() for collection in KAGGLE_COLLECTIONS):
        raise InputError(f"{out}: `compete` has not finished here; the same command continues it")
    models = {collection: CostModel(*read_run(model_folder(out, collection))) for collection in KAGGLE_COLLECTIONS}
    if (model_folder(out, OTHER_LAYOUTS) / MANIFEST).exists():
        general = CostModel(*read_run(model_folder(out, OTHER_LAYOUTS)))
    else:  # Release 1.2 wrote none.
        general = models["layout:xla:default"]
    by_collection = {collection: models[collection].ensembles["layout"] for collection in KAGGLE_LAYOUT_COLLECTIONS}
    layout = replace(general.ensembles["layout"], by_collection=by_collection)
    tile = models[KAGGLE_TILE_COLLECTION].ensembles["tile"]
    measurements = merge_stores(model.measurement_store for model in (general, *models.values()))
    return CostModel({"layout": layout, "tile": tile}, measurements)
