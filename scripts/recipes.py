"""What the scripts that train on the project's own data share: where it is, pre-training, and the folds."""

import argparse
import functools
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import tpugraphs as tg
from tpugraphs.features.examples import Example
from tpugraphs.io.collections import CORPUS
from tpugraphs.models.processes import Processes
from tpugraphs.models.ranker import Ranker
from tpugraphs.models.runs import MANIFEST, Run, write_run
from tpugraphs.training.data import examples_of, rankable
from tpugraphs.training.fitting import Options, fit, fresh

REPOSITORY = Path(__file__).parents[1]
PRETRAINING = {"steps": 1500, "learning_rate": 4e-3}
ABLATIONS = {"without the corpus": {}, "without the GNN": {"layers": 0}, "without pair terms": {"pairs": 0}}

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


def stored(folder: Path, make: Callable[[], Ranker]) -> tg.CostModel:
    """A model with these layout weights, which are made only if `folder` does not hold them yet."""
    if not (folder / MANIFEST).exists():
        write_run(Run({"layout": make(), "tile": fresh("tile", Options())}), folder)
    return tg.load_model(folder)


def tables_folds(work: Path, files: list[Path], seed: int, variant: str = "tables") -> list[tg.CostModel]:
    """For each file, `tables` or one of its `ABLATIONS`, fine-tuned on the other files as `train` does."""

    def start() -> Ranker:
        if variant == "without the corpus":
            return fresh("layout", Options(seed=seed))
        return pretrain(corpus_files(), seed, **ABLATIONS.get(variant, {}))

    def fold(left_out: Path) -> Ranker:
        first = stored(folder / "pretrained", start)._run.rankers["layout"]
        rest = examples([file for file in files if file != left_out])
        return fit(first, rest, [], Options(seed=seed), Processes.join("cpu"))

    folder = work / f"{variant}-{seed}"
    return [stored(folder / file.stem, functools.partial(fold, file)) for file in files]


def tile_folds(graphs: Sequence[tg.Graph], seed: int, arch: str = "tables") -> list[tg.CostModel]:
    """For each kernel, weights trained on the others."""
    options, pool = Options(arch, seed), examples(graphs, arch)
    rests = ([it for it in pool if it.name != graph.name] for graph in graphs)
    rankers = (fit(fresh("tile", options), rest, [], options, Processes.join("cpu")) for rest in rests)
    return [tg.CostModel(Run({"tile": ranker})) for ranker in rankers]


def markdown(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [headers, ["---"] * len(headers), *rows]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def arguments(description: str | None, parts: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; default: all")
    parser.add_argument("--data", help="the real dataset")
    parser.add_argument("--work", type=Path, default=Path("runs/results"), help="keeps finished work, to resume")
    parsed = parser.parse_args()
    if unknown := set(parsed.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()}")
    parsed.parts = parsed.parts or parts
    return parsed
