"""Which arrays each architecture reads."""

from tpugraphs.baselines.handmade.layout import LayoutFeatures
from tpugraphs.baselines.handmade.pruned import PrunedLayout, PrunedTile
from tpugraphs.baselines.handmade.tile import TileFeatures
from tpugraphs.baselines.handmade.totals import ConfigTotals
from tpugraphs.features.examples import FeatureSet

TABLES = FeatureSet("tables", 1, LayoutFeatures, TileFeatures)
SAGE = FeatureSet("sage", 1, PrunedLayout, PrunedTile)
TREES = FeatureSet("trees", 1, ConfigTotals, ConfigTotals)
