"""Rebuild the weights that ship in the package: python -m scripts.build_weights [DATA]

`pretrained` sees the compiler-labelled corpus alone, and is where `train` starts. `shipped` is that, fine-tuned
on every measured layout graph and kernel in the dataset's train and valid splits and its sample protobuf.
"""

import sys
from dataclasses import replace

import tpugraphs as tg
from scripts import recipes
from tpugraphs.io.collections import KAGGLE_COLLECTIONS
from tpugraphs.models.cost_model import WEIGHTS
from tpugraphs.models.runs import Run, write_run
from tpugraphs.training.fitting import Options, fresh


def main() -> None:
    data = tg.Dataset(sys.argv[1] if len(sys.argv) > 1 else None)
    start = {"layout": recipes.pretrain(recipes.corpus_files(), seed=0), "tile": fresh("tile", Options())}
    write_run(Run(start), WEIGHTS / "pretrained")

    files = [it for name in KAGGLE_COLLECTIONS for split in ("train", "valid") for it in data.files(name, split)]
    rankers = tg.train([*files, *recipes.kernels(data)], device="cpu")._run.rankers
    write_run(Run({kind: replace(it, shipped=True) for kind, it in rankers.items()}), WEIGHTS / "shipped")
    print(tg.load_model())


if __name__ == "__main__":
    main()
