"""Rebuild the `gnn` weights that ship in the package: python -m scripts.maintain.build_weights [DATA]

They are one training on the corpus, and on every measured layout graph and kernel in the dataset's train and valid
splits and its sample protobuf.
"""

import sys
from dataclasses import replace

import tpugraphs as tg
from scripts.results import recipes
from tpugraphs.io.collections import KAGGLE_COLLECTIONS
from tpugraphs.model.loading import WEIGHTS
from tpugraphs.model.runs import RunFiles

# The corpus's programs are small, and the gains that it teaches do not hold for large ones.
SETTINGS = {"width": 32, "cautious": 1}
# The few measured layout graphs would be lost among the corpus's, so each is drawn this many times as often.
_REPEATS = 12


def main() -> None:
    data = tg.Dataset(sys.argv[1] if len(sys.argv) > 1 else None)
    by_collection = {name: data.files(name, "train") + data.files(name, "valid") for name in KAGGLE_COLLECTIONS}
    kernels = [*by_collection.pop("tile:xla"), *recipes.kernels(data)]
    layouts = [file for files in by_collection.values() for file in files]
    graphs = [*recipes.corpus_files(), *layouts * _REPEATS, *kernels]
    ensembles = tg.train(graphs, arch="gnn", settings=SETTINGS, device="cpu").ensembles
    shipped = {kind: replace(ensemble, shipped=True) for kind, ensemble in ensembles.items()}
    RunFiles.of(shipped, {}, []).write(WEIGHTS)
    print(tg.load_model())


if __name__ == "__main__":
    main()
