"""Speed and memory, as ratios in one run: python -m scripts.benchmarks [PART...]"""

import argparse
import functools
import os
import platform
from collections.abc import Callable, Iterable
from pathlib import Path

import torch
from threadpoolctl import threadpool_limits

import tpugraphs as tg
from scripts.benchmarks import (
    against,
    competition,
    datasets,
    own,
    profiling,
    real,
    scale,
    traces,
    training,
    untied,
    validation,
)
from scripts.results import recipes


class Setting(argparse.Namespace):
    """The flags, and what the parts take from them, each when it is first needed."""

    @functools.cached_property
    def gnn(self) -> tg.CostModel:
        if (arch := (model := tg.load_model(self.model)).ensembles["layout"].arch) != "gnn":
            raise SystemExit(f"{self.model} has layout weights of {arch}, not of gnn")
        return model

    @functools.cached_property
    def five(self) -> list[Path]:
        return recipes.five_files(tg.Dataset(self.data))

    @property
    def generated(self) -> Path:
        return self.work.absolute() / f"simulated-{self.scale:g}"


def _against(given: Setting) -> Iterable[str]:
    if not given.against:
        return ["There is no comparison with another commit, as --against names no checkout."]
    return against.run(given.against, tg.Dataset(given.data).root / recipes.KERNELS, given.five)


def _programs(given: Setting) -> Iterable[str]:
    from scripts.benchmarks import programs

    return programs.growth(given.gnn, given.generated, given.scale)


def _generate(given: Setting) -> Iterable[str]:
    datasets.generate(given.generated, given.scale)
    return [f"The simulated dataset is in {given.generated}\n"]


PARTS: dict[str, Callable[[Setting], Iterable[str]]] = {
    "real": lambda given: real.scoring(given.gnn, given.five),
    "training": lambda given: training.rates(given.gnn, given.five),
    "validation": lambda given: validation.shares(tg.Dataset(given.data)),
    "own": lambda given: own.rates(given.five),
    "untied": lambda given: untied.scoring(given.model, given.generated, given.scale),
    "update": lambda given: untied.updating(given.gnn, given.five[recipes.FIVE_GRAPHS.index("resnet50.8x8.fp16")]),
    "profile": lambda given: profiling.run(given.five),
    "traces": lambda given: traces.run(given.work, given.scale),
    "growth": lambda given: scale.growth(given.gnn, given.generated, given.scale),
    "programs": _programs,
    "memory": lambda given: scale.memory(given.generated, given.scale),
    "against": _against,
    "generate": _generate,
    "compete": lambda given: competition.compete(given.generated, given.scale),
    "twice": lambda given: competition.twice(given.generated),
    "sage": lambda given: competition.sage(given.generated),
}


def _setting() -> Setting:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; default: all")
    parser.add_argument("--data", help="the real dataset")
    parser.add_argument("--work", type=Path, default=Path("runs/results"), help="keeps the generated files")
    parser.add_argument("--model", default="shipped", metavar="RUN", help="the weights of gnn to time")
    parser.add_argument("--against", type=Path, metavar="DIR", help="a checkout of another commit, to compare with")
    parser.add_argument("--scale", type=float, default=1.0, help="a share of the generated graphs or configs")
    given = parser.parse_args(namespace=Setting())
    if unknown := [part for part in given.parts if part not in PARTS]:
        parser.error(f"there is no part {unknown[0]}")
    if not 0 < given.scale <= 1:
        parser.error(f"--scale must be above 0 and at most 1, not {given.scale}")
    return given


def main() -> None:
    given = _setting()
    torch.set_num_threads(1)
    print(f"{platform.machine()}, {os.cpu_count()} cores, torch {torch.__version__}\n")
    with threadpool_limits(1):
        for part in given.parts or PARTS:
            for line in PARTS[part](given):
                print(line, flush=True)


if __name__ == "__main__":
    try:
        main()
    except tg.InputError as error:
        raise SystemExit(error) from None
