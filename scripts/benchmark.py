"""Speed and memory, as ratios in one run: python -m scripts.benchmark [PART...]"""

import os
import platform
import re
from pathlib import Path

import torch

import tpugraphs as tg
from scripts import recipes
from scripts.benchmarks import datasets, real, scale

GENERATED = {
    "memory": scale.memory,
    "training": scale.training,
    "submission": scale.submission,
    "growth": scale.growth,
}


def main() -> None:
    arguments = recipes.arguments(__doc__, ["real", "generate", *GENERATED])
    parts, generated = arguments.parts, arguments.work / "generated"
    if set(parts) - {"real"}:
        datasets.generate(generated)

    cpu = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [platform.machine()]
    print(f"{cpu[0]}, {os.cpu_count()} cores, torch {torch.__version__} on {torch.get_num_threads()} threads\n")
    if "real" in parts:
        print(*real.run(recipes.five_files(tg.Dataset(arguments.data))), sep="\n", flush=True)
    for name in (part for part in parts if part in GENERATED):
        for line in GENERATED[name](generated):
            print(line, flush=True)


if __name__ == "__main__":
    main()
