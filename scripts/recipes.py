"""What the scripts that train on the project's own data share: where that data is, and how to pre-train."""

from collections.abc import Sequence
from pathlib import Path

import tpugraphs as tg
from tpugraphs.features.examples import Example
from tpugraphs.io.collections import CORPUS
from tpugraphs.models.processes import Processes
from tpugraphs.models.ranker import Ranker
from tpugraphs.training.data import examples_of, rankable
from tpugraphs.training.fitting import Options, fit, fresh

REPOSITORY = Path(__file__).parents[1]
PRETRAINING = {"steps": 2000, "learning_rate": 4e-3}

FIVE_GRAPHS = (
    "alexnet_train_batch_32",
    "resnet50.8x8.fp16",
    "unet3d",
    "efficientnet_b7_eval_batch_1",
    "mask_rcnn_batch_16_bf16_img1024",
)


def five_files(data: tg.Dataset) -> list[Path]:
    """The five measured layout graphs that the docs report on."""
    files = {file.stem: file for file in data.files("layout:xla:default", "train")}
    if missing := [name for name in FIVE_GRAPHS if name not in files]:
        raise SystemExit(f"{data.root} lacks {missing[0]}.npz, of layout:xla:default's train split")
    return [files[name] for name in FIVE_GRAPHS]


def kernels(data: tg.Dataset) -> list[tg.Graph]:
    """The 15 measured kernels of the sample that comes with the dataset's code. The docs use the first eight."""
    return tg.load_all(data.root / "pb" / "op_tuning_data.pb")


def corpus_files() -> list[Path]:
    data = tg.Dataset(REPOSITORY / "data")
    return data.files(CORPUS, "train") + data.files(CORPUS, "valid")


def examples(graphs: Sequence[tg.Graph | Path], arch: str = "tables") -> list[Example]:
    return rankable(examples_of(graphs, arch))


def pretrain(files: Sequence[Path], seed: int, **settings: int) -> Ranker:
    options = Options(seed=seed, **PRETRAINING)
    return fit(fresh("layout", options, **settings), examples(files), [], options, Processes.join("cpu"))
