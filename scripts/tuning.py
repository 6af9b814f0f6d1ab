"""The tuner's figures in docs/results.md: python -m scripts.tuning [PART...]"""

import tpugraphs as tg
from scripts import recipes
from scripts.accuracies import programs, replays

PARTS = {"replay": replays.replay, "programs": programs.programs}

if __name__ == "__main__":
    arguments = recipes.arguments(__doc__, list(PARTS))
    for part in arguments.parts:
        for table in PARTS[part](tg.Dataset(arguments.data), arguments.work):
            print(table, flush=True)
