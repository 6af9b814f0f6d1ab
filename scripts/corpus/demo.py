"""Copy a slice of the corpus into the package, for `tpugraphs demo` and the notebooks.

python -m scripts.corpus.demo
"""

import shutil
from dataclasses import replace
from pathlib import Path

from scripts.simulate import tile_graph
from tpugraphs.data.collections import JAX_CORPUS, split_folder
from tpugraphs.data.npz import write_npz

SOURCE = Path("data/npz")
TARGET = Path("tpugraphs/data/demo/npz")
PROGRAMS_OF_EACH_FAMILY = {"train": 4, "valid": 6}


def main() -> None:
    """Replace the package's demo data."""
    shutil.rmtree(TARGET, ignore_errors=True)
    for split, programs in PROGRAMS_OF_EACH_FAMILY.items():
        folder = split_folder(JAX_CORPUS, split)
        (TARGET / folder).mkdir(parents=True)
        for file in (SOURCE / folder).glob("*.npz"):
            if int(file.stem.rpartition("_")[2]) < programs:
                shutil.copyfile(file, TARGET / folder / file.name)
    # The corpus has no tiles, so the first notebook shows them on a made-up kernel without labels.
    kernel = tile_graph()
    kernel = replace(kernel, config_runtime=0 * kernel.config_runtime, normalizers=kernel.normalizers**0)
    write_npz(kernel, TARGET / split_folder("tile:xla", "test") / "example_elementwise.npz")
    sizes = [file.stat().st_size for file in TARGET.rglob("*.npz")]
    print(f"{len(sizes)} graphs, {sum(sizes):,} bytes")


if __name__ == "__main__":
    main()
