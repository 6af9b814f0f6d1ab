"""Rebuild the `gnn` weights that ship in the package: python -m scripts.maintain.build_weights [DATA]

They are one training on the corpus, and on every measured layout graph and kernel in the dataset's train and valid
splits and its sample protobuf. The gate's radius for users' programs is chosen on held-out families of the corpus.
"""

import sys
from collections import defaultdict
from dataclasses import replace

import numpy as np

import tpugraphs as tg
from scripts.results import recipes
from tpugraphs.data.collections import KAGGLE_COLLECTIONS
from tpugraphs.evaluation.metrics import graph_submitted_tau
from tpugraphs.model.loading import WEIGHTS
from tpugraphs.model.run_folder import CARD
from tpugraphs.model.runs import RunFiles
from tpugraphs.nn.gate import RADII

# The corpus's programs are small, and the gains that are learned from them do not hold for large ones.
SETTINGS = {"width": 32, "cautious": 1}
# The few measured layout graphs would be lost among the corpus's, so each is drawn this many times as often.
_REPEATS = 12
_FOLDS = 3
# The gate has one radius for hints, and one for the mandatory layouts of users' programs.
_MANDATORY = 1


def radius_for_new_programs() -> float:
    """Return the narrowest radius whose tau is within a standard error of the best, on held-out corpus families.

    Training's own validation holds out single programs. Each has near twins in its family, and so is ranked best with
    the gate wide open.
    """
    programs = [tg.load(file) for file in recipes.corpus_files()]
    family_of = {program.name: program.name.rpartition("_")[0] for program in programs}
    families = sorted(set(family_of.values()))
    by_family = defaultdict(list)
    for fold in range(_FOLDS):
        held_out = [program for program in programs if family_of[program.name] in families[fold::_FOLDS]]
        model = tg.train([program for program in programs if program not in held_out], settings=SETTINGS, device="cpu")
        (network,) = model.ensembles["layout"].scorers
        for program in held_out:
            features = network.features_of(program)
            openness = network.gate.openness_by_radius(network.gate_nodes(features), RADII)
            by_radius = network.gated_scores(features, np.arange(program.num_configs), openness)
            by_family[family_of[program.name]].append([graph_submitted_tau(program, scores) for scores in by_radius])
    taus = np.array([np.mean(own, axis=0) for own in by_family.values()])
    means = taus.mean(axis=0)
    errors = (taus - taus[:, [means.argmax()]]).std(axis=0, ddof=1) / np.sqrt(len(taus))
    print(recipes.markdown(["radius", *map(str, RADII)], [["tau on held-out families", *means.round(3)]]))
    return RADII[np.flatnonzero(means >= means.max() - errors)[0]]


def main() -> None:
    """Train the weights, and write them into the package."""
    data = tg.Dataset(sys.argv[1] if len(sys.argv) > 1 else None)
    by_collection = {name: data.files(name, "train") + data.files(name, "valid") for name in KAGGLE_COLLECTIONS}
    kernels = [*by_collection.pop("tile:xla"), *recipes.kernels(data)]
    layouts = [file for files in by_collection.values() for file in files]
    graphs = [*recipes.corpus_files(), *layouts * _REPEATS, *kernels]
    ensembles = tg.train(graphs, arch="gnn", settings=SETTINGS, device="cpu").ensembles
    ensembles["layout"].scorers[0].gate.radii[_MANDATORY] = radius_for_new_programs()
    shipped = {kind: replace(ensemble, shipped=True) for kind, ensemble in ensembles.items()}
    RunFiles.of(shipped, {}, []).write(WEIGHTS)
    (WEIGHTS / CARD).unlink()  # docs/model.md describes these weights.
    print(tg.load_model())


if __name__ == "__main__":
    main()
