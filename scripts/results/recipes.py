"""What the scripts that measure the project share: where the data is, their arguments, and their tables."""

import argparse
from collections.abc import Iterable, Sequence
from pathlib import Path

import tpugraphs as tg
from tpugraphs.data.collections import JAX_CORPUS

REPOSITORY = Path(__file__).parents[2]
KERNELS = "pb/op_tuning_data.pb"

FIVE_GRAPHS = (
    "alexnet_train_batch_32",
    "resnet50.8x8.fp16",
    "unet3d",
    "efficientnet_b7_eval_batch_1",
    "mask_rcnn_batch_16_bf16_img1024",
)
SHORT_NAMES = ("alexnet", "resnet50", "unet3d", "efficientnet", "mask_rcnn")


def five_files(data: tg.Dataset) -> list[Path]:
    """Return the files of the five measured layout graphs that the docs report on.

    Args:
        data: The real dataset.
    """
    files = {file.stem: file for file in data.files("layout:xla:default", "train")}
    if missing := [name for name in FIVE_GRAPHS if name not in files]:
        raise SystemExit(f"{data.root} lacks {missing[0]}.npz, of layout:xla:default's train split")
    return [files[name] for name in FIVE_GRAPHS]


def kernels(data: tg.Dataset) -> list[tg.Graph]:
    """Return the 15 measured kernels of the sample that comes with the dataset's code. The docs use the first eight.

    Args:
        data: The real dataset.
    """
    return tg.load_all(data.root / KERNELS)


def corpus_files() -> list[Path]:
    """Return the files of the corpus's train and valid splits."""
    data = tg.Dataset(REPOSITORY / "data")
    return data.files(JAX_CORPUS, "train") + data.files(JAX_CORPUS, "valid")


def markdown(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Format a Markdown table.

    Args:
        headers: The columns' headers.
        rows: Each row's cells.
    """
    lines = [headers, ["---"] * len(headers), *rows]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def arguments(description: str | None, parts: Sequence[str]) -> argparse.Namespace:
    """Parse the command line of a script that runs in parts.

    Args:
        description: The text of `--help`.
        parts: The parts' names. Naming none on the command line selects all.
    """
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; default: all")
    parser.add_argument("--data", help="the real dataset")
    parser.add_argument("--work", type=Path, default=Path("runs/results"), help="keeps finished work, to resume")
    parser.add_argument("--without", nargs="*", default=[], metavar="ARCH", help="baselines to leave out")
    parsed = parser.parse_args()
    if unknown := set(parsed.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()}")
    parsed.parts = parsed.parts or parts
    return parsed
