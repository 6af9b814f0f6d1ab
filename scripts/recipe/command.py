"""The recipe's flags, and its stages in their order."""

import argparse
import logging
import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import tpugraphs as tg
from scripts.recipe.results import check_out, write_results
from scripts.recipe.selection import divide
from scripts.recipe.training import Training, usable_graphs
from tpugraphs.io.collections import KAGGLE_COLLECTIONS, SPLITS
from tpugraphs.io.dataset import data_folder
from tpugraphs.io.download import OFFICIAL_URL, download_split
from tpugraphs.progress import log
from tpugraphs.training.processes import DEVICES, Processes


def main(words: Sequence[str], description: str | None = None) -> int:
    """Returns the exit status."""
    arguments = _arguments(words, description)
    try:
        processes = Processes.join(arguments.device)
        with _progress_shown(processes.rank == 0):
            _run(arguments, processes)
    except tg.InputError as error:
        print(error, file=sys.stderr)
        return 2
    return 0


def _run(arguments: argparse.Namespace, processes: Processes) -> None:
    check_out(arguments.out)
    if processes.rank == 0 and not arguments.no_download:
        _download(data_folder(arguments.data), arguments.url)
    processes.wait()
    data = tg.Dataset(arguments.data)
    shares = divide(usable_graphs(data, processes, arguments.skip_bad), arguments.hold_out)
    settings = {name: value for name in ("width", "layers") if (value := getattr(arguments, name)) is not None}
    runs = Training(shares, arguments.out, arguments.effort, settings, arguments.device).runs(arguments.seeds)
    if processes.rank == 0:
        indices = arguments.eval_indices or data.root / "eval_indices"
        write_results(runs, data, arguments.out, indices, arguments.skip_bad)


def _arguments(words: Sequence[str], description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    flag = parser.add_argument
    flag("--data", metavar="DIR", help="default: $TPUGRAPHS_DATA, then ~/data/tpugraphs")
    flag("--out", metavar="DIR", type=_path, default="runs/full", help="default: %(default)s")
    flag("--eval-indices", metavar="DIR", type=_path, help="holds xla_default.json etc.; default: DATA/eval_indices")
    flag("--no-download", action="store_true", help="use the splits that are there")
    flag("--url", default=OFFICIAL_URL, help="where the tars are")
    flag("--seeds", type=int, default=2, help="members of each ensemble; default: %(default)s")
    flag("--effort", type=float, default=1.0, help="a factor on the steps of every training; default: 1")
    flag("--hold-out", type=float, default=0.04, help="the share of training programs that select; default: 0.04")
    flag("--width", type=int, help="default: by the amount of data")
    flag("--layers", type=int, help="rounds of message passing")
    flag("--device", choices=DEVICES, default="auto")
    flag("--skip-bad", action="store_true", help="train and validate without the files that cannot be read")
    arguments = parser.parse_args(words)
    if arguments.seeds < 1:
        parser.error(f"--seeds must be 1 or more, not {arguments.seeds}")
    if not 0 < arguments.effort < math.inf:
        parser.error(f"--effort must be a number above 0, not {arguments.effort}")
    if not 0 <= arguments.hold_out <= 0.5:
        parser.error(f"--hold-out must lie between 0 and 0.5, not {arguments.hold_out}")
    if arguments.eval_indices and not arguments.eval_indices.is_dir():
        parser.error(f"--eval-indices: there is no folder {arguments.eval_indices}")
    return arguments


def _path(word: str) -> Path:
    return Path(word).expanduser()


@contextmanager
def _progress_shown(shown: bool) -> Iterator[None]:
    handler, level = logging.StreamHandler(), log.level
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%X"))
    # Each training is of one kind, and would note that it has no graphs of the other.
    handler.addFilter(lambda record: not record.getMessage().startswith("No usable"))
    log.addHandler(handler)
    log.setLevel(logging.INFO if shown else logging.ERROR)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


def _download(root: Path, url: str) -> None:
    missing = [(collection, split) for collection in KAGGLE_COLLECTIONS for split in SPLITS]
    with suppress(tg.InputError):  # There is no dataset yet.
        data = tg.Dataset(root)
        missing = [(collection, split) for collection, split in missing if not data.files(collection, split)]
    for collection, split in missing:
        download_split(collection, split, root, url)
