"""The scorers by architecture and kind."""

from tpugraphs.errors import InputError
from tpugraphs.graph.graphs import Kind
from tpugraphs.models.baselines import LayoutAnalytic, LayoutRandom, TileAnalytic, TileRandom
from tpugraphs.models.layout_head import LayoutTables
from tpugraphs.models.sage import LayoutSage, TileSage
from tpugraphs.models.scorer import Scorer
from tpugraphs.models.tile_head import TileTables
from tpugraphs.models.trees import LayoutTrees, TileTrees

ARCHITECTURES: dict[str, dict[Kind, type[Scorer]]] = {
    "tables": {"layout": LayoutTables, "tile": TileTables},
    "sage": {"layout": LayoutSage, "tile": TileSage},
    "trees": {"layout": LayoutTrees, "tile": TileTrees},
    "analytic": {"layout": LayoutAnalytic, "tile": TileAnalytic},
    "random": {"layout": LayoutRandom, "tile": TileRandom},
}


def check_arch(arch: str) -> str:
    if arch not in ARCHITECTURES:
        raise InputError(f"there is no architecture {arch!r}: choose from {', '.join(ARCHITECTURES)}")
    return arch
