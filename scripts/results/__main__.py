"""The tables of accuracy and tuning in docs/results.md: python -m scripts.results [PART...]

`programs` needs libtpu, and runs only when it is named.
"""

import logging

import tpugraphs as tg
from scripts.results import (
    contenders,
    corpus,
    gains,
    options,
    outside,
    programs,
    rankings,
    recipes,
    replays,
    runtimes,
    selection,
    shortlists,
    updates,
)

PARTS = {
    "layout": rankings.layout,
    "options": options.options,
    "few": rankings.few,
    "fit": rankings.fit,
    "corpus": corpus.corpus,
    "gains": gains.gains,
    "own": corpus.own,
    "tile": rankings.tile,
    "selection": selection.selection,
    "outside": outside.outside,
    "shortlist": shortlists.shortlist,
    "runtime": runtimes.runtime,
    "updates": updates.updates,
    "replay": replays.replay,
    "programs": programs.programs,
}

if __name__ == "__main__":
    arguments = recipes.arguments(__doc__, list(PARTS))
    contenders.ALL[:] = [each for each in contenders.ALL if each.arch not in arguments.without]
    logging.getLogger("tpugraphs").setLevel(logging.ERROR)
    for part in arguments.parts if arguments.parts != list(PARTS) else list(PARTS)[:-1]:
        for table in PARTS[part](tg.Dataset(arguments.data), arguments.work):
            print(table, flush=True)
