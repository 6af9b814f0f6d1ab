"""Which graphs a training learns from, holds out and validates on."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import xxhash

from tpugraphs._base.display import format_list, pluralize
from tpugraphs._base.progress import log
from tpugraphs.graph.graphs import KINDS, LABEL_SOURCES
from tpugraphs.model.registry import is_network
from tpugraphs.nn.features.cache import Graphs, examples_of, list_sources
from tpugraphs.nn.features.examples import Example
from tpugraphs.training.distributed import DistributedContext
from tpugraphs.training.options import Options
from tpugraphs.training.starts import Start, features_for
from tpugraphs.training.validation import Validation

# With fewer configs or a narrower spread of runtimes, a graph's tau is mostly noise, and would select by chance.
_MIN_SELECTING_CONFIGS = 10
_MIN_SELECTING_SPREAD = 1.05
TRAINED_ON = "the same graph is trained on, now or in the starting weights"
# By default, this share of a source's programs is held out if it has enough of them.
HOLD_OUT_SHARE = 0.15
_MIN_PROGRAMS_TO_HOLD_OUT = 14
_MAX_HELD_OUT_PROGRAMS = 16
_MAX_EVALUATED = {"layout": 24, "tile": 64}
_MANY_PROGRAMS = 40


def read_examples(
    graphs: Graphs, options: Options, distributed: DistributedContext, start: Start = None
) -> tuple[list[Example], list[Example]]:
    """Compute the features of a training's graphs, or find them in the cache.

    Args:
        graphs: The training graphs, or their files.
        options: They have the validation graphs, and the architecture as a name.
        distributed: Several processes share out the work of filling the cache.
        start: The model to fine-tune, if any.

    Returns:
        The examples to train on, and the candidates for validation. Those that are skipped are named in a warning.
    """
    train_sources = list_sources(graphs)
    valid_sources = list_sources(options.valid)
    if valid_sources and not is_network(options.arch):
        log.info("The validation graphs are not used, as %s is not trained in steps", options.arch)
        valid_sources = []
    features = features_for(options, start)
    if distributed.world_size > 1:
        files = [source for source in train_sources + valid_sources if isinstance(source, Path)]
        examples_of(
            files[distributed.rank :: distributed.world_size], replace(features, user_columns=None), skip_bad=True
        )
        distributed.barrier()
    examples = examples_of(train_sources, features, options.skip_bad)
    candidates = examples_of(valid_sources, features, options.skip_bad)
    usable = _skip_damaged(_skip_flat(examples), options.keep_damaged)
    candidates = _skip_damaged(candidates, options.keep_damaged)
    trained_kinds = {example.summary.kind for example in usable}
    for kind in [kind for kind in KINDS if usable and kind not in trained_kinds]:
        if any(example.summary.kind == kind for example in examples):
            log.warning("No usable %s graphs: the %s weights are not trained", kind, kind)
        if names := [example.name for example in candidates if example.summary.kind == kind]:
            log.warning("Not validated on, as no %s graph is trained on: %s", kind, format_list(names))
    return usable, candidates


@dataclass(frozen=True)
class TrainingSplit:
    """What each graph of one kind is used for.

    Attributes:
        train: The graphs that are trained on from the first step.
        added_in_decay: Those that are held out to select weights, and are trained on once the learning rate decays.
        valid: The graphs that are validated on.
        unfit: The names of the user's validation graphs that cannot select weights, by the reason.
    """

    train: list[Example]
    added_in_decay: list[Example]
    valid: Validation
    unfit: dict[str, list[str]] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        examples: list[Example],
        candidates: list[Example],
        already_learned: frozenset[str],
        hold_out: float | None,
        stable_phase: bool,
    ) -> Self:
        """Validate on the candidates if any of them can select weights, and else hold out some training programs.

        Args:
            examples: The training graphs.
            candidates: The user's validation graphs.
            already_learned: The fingerprints of the graphs that the starting weights were trained on.
            hold_out: The share of the programs to hold out, or None for the default.
            stable_phase: Whether the schedule has one, so that held-out graphs can be learned in the decay.

        Returns:
            The split.
        """
        trained_on = already_learned | _fingerprints(examples)
        selecting = []
        others = []
        unfit = defaultdict(list)
        for example in candidates:
            reason = _why_unfit(example, trained_on)
            if not reason:
                selecting.append(example)
                continue
            unfit[reason].append(example.name)
            if example.summary.spread > 1:
                others.append(example)
        held = [] if selecting else held_out(examples, hold_out, stable_phase, already_learned)
        held_fingerprints = _fingerprints(held)
        train = [example for example in examples if example.summary.fingerprint not in held_fingerprints]
        valid = Validation(
            selecting or to_evaluate(held),
            others,
            held_out=bool(held),
            plentiful=_plentiful_sources(train),
            selects_by_slowdown=examples[0].summary.kind == "tile",
        )
        return cls(train, held if stable_phase else [], valid, dict(unfit))

    @cached_property
    def all_trained(self) -> list[Example]:
        """The graphs that are trained on at any step."""
        return self.train + self.added_in_decay

    def announce(self, options: Options) -> None:
        """Say what is trained on, and what selects the weights, and why any validation graph does not.

        Args:
            options: They have the architecture as a name.
        """
        data = [example.summary for example in self.all_trained]
        kind = data[0].kind
        log.info(
            "Training %s on %s with %s, labels %s",
            options.arch,
            pluralize(len(data), f"{kind} graph"),
            pluralize(sum(summary.configs for summary in data), "distinct config"),
            " and ".join(sorted({LABEL_SOURCES[summary.label_source] for summary in data})),
        )
        for reason, names in self.unfit.items():
            log.warning("Not used to select the %s weights, as %s: %s", kind, reason, format_list(sorted(set(names))))
        if self.valid.held_out:
            programs = {example.program_name for example in self.added_in_decay or self.valid.selecting}
            until = ", until the last steps" if self.added_in_decay else ""
            log.info("Holding out %s to select the %s weights%s", pluralize(len(programs), "program"), kind, until)
        if self.valid.graphs:
            log.info(
                "Validating on up to %s of %s",
                pluralize(self.valid.most_configs(self.valid.graphs), "config"),
                pluralize(len(self.valid.graphs), f"{kind} graph"),
            )
        if options.patience and not self.valid.selecting and is_network(options.arch):
            log.warning("No graph selects the %s weights, so patience cannot cut their training short", kind)


def held_out(
    examples: list[Example], share: float | None, stable_phase: bool, already_learned: frozenset[str]
) -> list[Example]:
    """Choose programs to hold out. A program is held out whole, under whatever names and collections it occurs.

    Args:
        examples: The training graphs.
        share: The share of each source's programs. A source is a collection's family, such as layout:xla, with one
            source of labels. With None, it is 15% of a source that has 14 or more.
        stable_phase: Whether the schedule has one. If not, held-out programs are never learned, so the default is 0.
        already_learned: The fingerprints of graphs that the starting weights have seen, and so cannot select.

    Returns:
        The graphs of at most 16 programs of each source, and never all the examples.
    """
    by_source: dict[tuple[str, ...], list[Example]] = defaultdict(list)
    for example in examples:
        by_source[example.summary.label_source, *(example.collection or "").split(":")[:2]].append(example)
    names = set()
    for of_source in by_source.values():
        programs = len({example.program_name for example in of_source})
        default_share = HOLD_OUT_SHARE if stable_phase and programs >= _MIN_PROGRAMS_TO_HOLD_OUT else 0
        wanted = int(programs * (default_share if share is None else share))
        learned = {example.program_name for example in of_source if example.summary.fingerprint in already_learned}
        eligible = {example.program_name for example in of_source if not _why_unfit(example, already_learned)} - learned
        names.update(_shuffle(eligible)[: min(wanted, _MAX_HELD_OUT_PROGRAMS)])
    fingerprints = _fingerprints(example for example in examples if example.program_name in names)
    held = [example for example in examples if example.summary.fingerprint in fingerprints]
    return held if len(held) < len(examples) else []


def to_evaluate(held: list[Example]) -> list[Example]:
    """Choose the held-out graphs that each validation scores, as one program can have hundreds of kernels.

    Args:
        held: Held-out graphs of one kind.

    Returns:
        Up to 24 layout graphs or 64 kernels, which do not depend on the order of the files.
    """
    selecting = [example for example in held if not _why_unfit(example, frozenset())]
    selecting.sort(key=lambda example: example.summary.content)
    return selecting[: _MAX_EVALUATED[selecting[0].summary.kind]] if selecting else []


def _skip_flat(examples: list[Example]) -> list[Example]:
    if flat := [example.name for example in examples if example.summary.spread == 1]:
        log.warning(
            "Skipped %s with nothing to rank (no labels, one config, or all tied): %s",
            pluralize(len(flat), "graph"),
            format_list(flat),
        )
    return [example for example in examples if example.summary.spread > 1]


def _skip_damaged(examples: list[Example], keep_damaged: bool) -> list[Example]:
    if damaged := [example.name for example in examples if example.summary.damaged]:
        log.warning(
            "%s %s with damaged runtimes, where repeats of one config differ widely: %s%s",
            "Kept" if keep_damaged else "Skipped",
            pluralize(len(damaged), "graph"),
            ", ".join(damaged),
            "" if keep_damaged else "; --keep-damaged, or keep_damaged=True, keeps such graphs",
        )
    return [example for example in examples if keep_damaged or not example.summary.damaged]


def _why_unfit(example: Example, trained_on: frozenset[str]) -> str | None:
    """Return why a graph cannot select weights, as a clause, or None if it can."""
    summary = example.summary
    if summary.spread == 1:
        return "there is nothing to rank (no labels, one config, or all tied)"
    if summary.fingerprint in trained_on:
        return TRAINED_ON
    if summary.configs < _MIN_SELECTING_CONFIGS:
        return f"there are under {_MIN_SELECTING_CONFIGS} distinct configs"
    if summary.spread < _MIN_SELECTING_SPREAD:
        return f"the slowest config is within {_MIN_SELECTING_SPREAD - 1:.0%} of the fastest"
    return None


def _fingerprints(examples: Iterable[Example]) -> frozenset[str]:
    return frozenset(example.summary.fingerprint for example in examples)


def _plentiful_sources(examples: list[Example]) -> frozenset[str]:
    """Return the sources of labels that have many programs. Equal graphs under several names count once."""
    names = {example.summary.fingerprint: (example.summary.label_source, example.program_name) for example in examples}
    programs = Counter(source for source, _ in set(names.values()))
    return frozenset(source for source, count in programs.items() if count >= _MANY_PROGRAMS)


def _shuffle(names: Iterable[str]) -> list[str]:
    """Sort by a hash, which is the same on every machine and does not keep a family of programs together."""
    return sorted(names, key=lambda name: xxhash.xxh3_64_intdigest(name.encode(errors="backslashreplace")))
