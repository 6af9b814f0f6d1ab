"""Fit the timing model's rates, and print the tables of its accuracy in docs/results.md: python -m scripts.timing"""

import argparse
import json
from collections import defaultdict
from pathlib import Path

import numpy as np

import tpugraphs as tg
from scripts.results.recipes import markdown
from scripts.timing import judging
from scripts.timing.sources import CREDIT, DATASET, KERNELS, LAYERS, RECIPES, SMALL, SWEEPS, WHOLE, sources
from tpugraphs.profiler.timing.chips import SHIPPED

# The rows of the first table: a title, the source's table, and its chips.
SETS = (
    ("20 programs", WHOLE, "v6e"),
    ("15 ops in f16, 3,714 shapes", SWEEPS, "v4"),
    ("113 small programs", SMALL, "v5e"),
    ("the kernels of a training step, by time", KERNELS, "v5p"),
    ("31 products, copies and all-gathers", RECIPES, "v7x"),
    ("317 layers", LAYERS, "v5p"),
    ("172 layers", LAYERS, "v6e"),
    ("235 layers", LAYERS, "v7x"),
    ("all 724 layers", LAYERS, "v5p, v6e, v7x"),
    ("resnet50", DATASET, "v3"),
)


def _medians(rows, factors, chosen):
    """Of the model and of each roofline."""
    return [judging.median([rows[number] for number in chosen], each[chosen]) for each in factors]


def _by_op(rows, table, chips):
    ops = defaultdict(list)
    for number, row in enumerate(rows):
        if row.source.table == table and row.source.chip in chips.split(", "):
            ops[row.source.op].append(number)
    return ops


def report(rows, factors):
    """The tables, and the checks of each chip."""
    overall, each_op, checks = [], [], defaultdict(list)
    for title, table, chips in SETS:
        ops = _by_op(rows, table, chips)
        by_op = {op: _medians(rows, factors, chosen) for op, chosen in ops.items()}
        medians = _medians(rows, factors, np.concatenate(list(ops.values())))
        if table in (WHOLE, SWEEPS, SMALL):
            medians = np.median(list(by_op.values()), axis=0)
        worst = max(by_op, key=lambda op: by_op[op][0])
        overall.append([chips, title, *(f"{each:.2f}" for each in medians), f"{by_op[worst][0]:.2f}, {worst}"])
        each_op += (", " not in chips) * [
            [chips, table, op, len(ops[op]), *(f"{it:.2f}" for it in by_op[op])] for op in ops
        ]
        checks[chips].append({"factor": round(float(medians[0]), 2), "of": title})
    names = "the model", "roofline of the program", "roofline of each kernel"
    tables = markdown(["chip", "measured", *names, "the model's worst op"], overall)
    return f"{tables}\n{markdown(['chip', 'table', 'op', 'rows', *names], each_op)}", checks


def write(rates, kinds, checks):
    chips = {
        chip: {
            "measurements": sum(len(measured) for (theirs, _), measured in kinds.items() if theirs == chip),
            "checks": checks[chip],
            "rates": {name: float(f"{rate:.4g}") for name, rate in own._asdict().items()},
        }
        for chip, own in rates.items()
    }
    SHIPPED.write_text(json.dumps({"fitted_to": CREDIT, "chips": chips}, indent=1) + "\n", encoding="utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="the real dataset, with the folder `timings`")
    parser.add_argument("--write", action="store_true", help="replace the rates that the package ships")
    arguments = parser.parse_args()
    rows = list(map(judging.counted, sources(Path(tg.Dataset(arguments.data).root))))
    kinds = judging.to_fit(rows)
    rates = judging.rates_without(kinds)
    left_out = {row.kind: rates for row in rows} | {kind: judging.rates_without(kinds, kind) for kind in kinds}
    estimates = judging.estimates(rows, left_out), *np.array([(row.roofline, row.kernel_roofline) for row in rows]).T
    tables, checks = report(rows, [judging.factors(rows, seconds) for seconds in estimates])
    print(tables)
    if arguments.write:
        write(rates, kinds, checks)
