"""From download to a Kaggle submission and the paper's validation table. Run it again to resume.

python scripts/full_dataset.py [--data DIR] [--out DIR] [--eval-indices DIR] [--no-download]
"""

import argparse
import logging
import sys
from pathlib import Path

import tpugraphs as tg
from tpugraphs.io.collections import KAGGLE_COLLECTIONS, SPLITS
from tpugraphs.io.dataset import data_folder
from tpugraphs.io.download import download_split


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", help="default: $TPUGRAPHS_DATA, then ~/data/tpugraphs")
    parser.add_argument("--out", type=Path, default=Path("runs/full"))
    parser.add_argument(
        "--eval-indices", type=Path, help="holds xla_default.json and the like; default: DATA/eval_indices"
    )
    parser.add_argument("--no-download", action="store_true", help="use the splits that are there")
    arguments = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("tpugraphs").setLevel(logging.INFO)

    for collection in () if arguments.no_download else KAGGLE_COLLECTIONS:
        for split in SPLITS:
            download_split(collection, split, data_folder(arguments.data))
    data = tg.Dataset(arguments.data)
    # The validation graphs select nothing, so that the table below is on unseen graphs.
    model = tg.train(
        [it for name in KAGGLE_COLLECTIONS for it in data.files(name, "train")],
        out=arguments.out / "run",
        resume=True,
    )

    for collection in KAGGLE_COLLECTIONS:
        indices = (arguments.eval_indices or data.root / "eval_indices") / f"{'_'.join(collection.split(':')[1:])}.json"
        chosen = indices if indices.exists() else None
        for prior in (False, True)[: 1 + collection.endswith("default")] if data.files(collection, "valid") else ():
            print(tg.evaluate(model, data.graphs(collection, "valid"), search_prior=prior, eval_indices=chosen))
            print(f"Judged on {'the configs in ' + indices.name if chosen else 'all configs'}.\n")
    for collection, account in tg.write_submission(model, data, arguments.out / "submission.csv").items():
        print(f"{collection}: {account}")
    print(f"Wrote {arguments.out / 'submission.csv'}")


if __name__ == "__main__":
    try:
        main()
    except tg.InputError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
