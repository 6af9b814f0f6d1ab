"""The arrays that `gnn` reads. Stored weights depend on their meaning, so a change needs a new version."""

from tpugraphs.features.examples import FeatureSet
from tpugraphs.features.layout import LayoutFeatures
from tpugraphs.features.tile import TileFeatures

FEATURES = FeatureSet("gnn", 1, LayoutFeatures, TileFeatures)
