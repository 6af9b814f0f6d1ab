"""Copy a slice of the corpus into the package, for `tpugraphs demo`.

python -m scripts.corpus.demo
"""

import shutil
from pathlib import Path

from tpugraphs.io.collections import CORPUS, split_folder

SOURCE, TARGET = Path("data/npz"), Path("tpugraphs/demo_data/npz")
PROGRAMS_OF_EACH_FAMILY = {"train": 4, "valid": 6}


def main() -> None:
    shutil.rmtree(TARGET, ignore_errors=True)
    for split, programs in PROGRAMS_OF_EACH_FAMILY.items():
        folder = split_folder(CORPUS, split)
        (TARGET / folder).mkdir(parents=True)
        for file in (SOURCE / folder).glob("*.npz"):
            if int(file.stem.rpartition("_")[2]) < programs:
                shutil.copyfile(file, TARGET / folder / file.name)
    sizes = [file.stat().st_size for file in TARGET.rglob("*.npz")]
    print(f"{len(sizes)} programs, {sum(sizes):,} bytes")


if __name__ == "__main__":
    main()
