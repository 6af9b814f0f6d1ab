"""The tables of accuracy in docs/results.md: python -m scripts.accuracy [PART...]"""

import logging

import tpugraphs as tg
from scripts import recipes
from scripts.accuracies import rankings, updates

PARTS = {
    "layout": rankings.layout,
    "tile": rankings.tile,
    "corpus": rankings.corpus,
    "updates": updates.updates,
    "sage": rankings.sage_rows,
}

if __name__ == "__main__":
    arguments = recipes.arguments(__doc__, list(PARTS))
    logging.getLogger("tpugraphs").setLevel(logging.ERROR)
    for part in arguments.parts:
        for table in PARTS[part](tg.Dataset(arguments.data), arguments.work):
            print(table, flush=True)
