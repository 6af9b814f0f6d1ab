"""Which examples are worth training and validating on."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import xxhash

from tpugraphs._base.display import format_list, pluralize
from tpugraphs._base.progress import log
from tpugraphs.model.registry import is_network
from tpugraphs.nn.features.cache import Graphs, examples_of, list_sources
from tpugraphs.nn.features.examples import Example
from tpugraphs.training.distributed import DistributedContext
from tpugraphs.training.options import Options
from tpugraphs.training.starts import Start, features_for

# Below these, a graph's tau is mostly noise, and would select weights by chance.
_VALID_CONFIGS, _VALID_SPREAD = 10, 1.05
_HELD_SHARE, _ENOUGH_PROGRAMS, _MOST_HELD_PROGRAMS = 0.15, 14, 16
_MANY_PROGRAMS = 40
_MOST_JUDGED = {"layout": 24, "tile": 64}


def read_examples(
    graphs: Graphs, options: Options, distributed: DistributedContext, start: Start = None
) -> tuple[list[Example], list[Example]]:
    """The examples to train on, and the candidates for validation. Several processes share out the caching."""
    graphs, valid = list_sources(graphs), list_sources(options.valid) * is_network(options.arch)
    features = features_for(options, start)
    if distributed.world_size > 1:
        files = [source for source in graphs + valid if isinstance(source, Path)]
        examples_of(
            files[distributed.rank :: distributed.world_size], replace(features, user_columns=None), skip_bad=True
        )
        distributed.barrier()
    examples, candidates = (examples_of(part, features, options.skip_bad) for part in (graphs, valid))
    return _sound(rankable(examples), options.keep_damaged), _sound(candidates, options.keep_damaged)


def rankable(examples: list[Example]) -> list[Example]:
    if flat := [example.name for example in examples if example.summary.spread == 1]:
        log.warning(
            "Skipped %s with nothing to rank (no labels, one config, or all tied): %s",
            pluralize(len(flat), "graph"),
            format_list(flat),
        )
    return [example for example in examples if example.summary.spread > 1]


def _sound(examples: list[Example], keep_damaged: bool) -> list[Example]:
    if damaged := [example.name for example in examples if example.summary.damaged]:
        log.warning(
            "%s %s with damaged runtimes, where repeats of one config differ widely: %s%s",
            "Kept" if keep_damaged else "Left out",
            pluralize(len(damaged), "graph"),
            ", ".join(damaged),
            "" if keep_damaged else "; --keep-damaged, or keep_damaged=True, keeps such graphs",
        )
    return [example for example in examples if keep_damaged or not example.summary.damaged]


def split_by_use(candidates: list[Example], trained_on: frozenset[str]) -> tuple[list[Example], list[Example]]:
    """The validation graphs that are fit to select weights, and the others that have anything to rank."""
    useful: list[Example] = []
    others: list[Example] = []
    for example in candidates:
        summary = example.summary
        is_telling = summary.configs >= _VALID_CONFIGS and summary.spread >= _VALID_SPREAD
        if is_telling and summary.fingerprint not in trained_on:
            useful.append(example)
        elif summary.spread > 1:
            others.append(example)
    return useful, others


def held_out(examples: list[Example], share: float | None, settles: bool, trained_on: frozenset[str]) -> list[Example]:
    """The graphs of a share of each source's programs, of those that are not in `trained_on` and that can select.

    Without a share, it is `_HELD_SHARE` of a source that has enough programs, if the training `settles`: any other
    could never learn them. A program is held out whole, under whatever names and in whatever collections it occurs.
    """
    by_source: dict[tuple[str, ...], list[Example]] = defaultdict(list)
    for example in examples:
        by_source[example.summary.label_source, *(example.collection or "").split(":")[:2]].append(example)
    names = set()
    for own in by_source.values():
        programs = len({example.program_name for example in own})
        wanted = int(programs * (_HELD_SHARE * (settles and programs >= _ENOUGH_PROGRAMS) if share is None else share))
        known = {example.program_name for example in own if example.summary.fingerprint in trained_on}
        telling = {example.program_name for example in split_by_use(own, trained_on)[0]} - known
        names.update(_shuffled(telling)[: min(wanted, _MOST_HELD_PROGRAMS)])
    fingerprints = {example.summary.fingerprint for example in examples if example.program_name in names}
    held = [example for example in examples if example.summary.fingerprint in fingerprints]
    return held if len(held) < len(examples) else []


def to_judge(held: list[Example]) -> list[Example]:
    """Those of the held-out graphs that are scored at each validation. One program can have hundreds of kernels."""
    useful = sorted(split_by_use(held, frozenset())[0], key=lambda example: example.summary.content)
    return useful[: _MOST_JUDGED[useful[0].summary.kind]] if useful else []


def plentiful(examples: list[Example]) -> frozenset[str]:
    """The sources of labels that have many programs. Equal graphs under several names are one."""
    names = {example.summary.fingerprint: (example.summary.label_source, example.program_name) for example in examples}
    programs = Counter(source for source, _ in set(names.values()))
    return frozenset(source for source, count in programs.items() if count >= _MANY_PROGRAMS)


def _shuffled(names: Iterable[str]) -> list[str]:
    """In an order that is the same on every machine, and that does not keep a family of programs together."""
    return sorted(names, key=lambda name: xxhash.xxh3_64_intdigest(name.encode(errors="backslashreplace")))
