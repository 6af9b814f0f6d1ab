"""Training, as users call it."""

from tpugraphs._base.errors import InputError
from tpugraphs._base.paths import as_path
from tpugraphs._base.progress import silence
from tpugraphs.model.cost_model import CostModel
from tpugraphs.model.registry import scorer_class
from tpugraphs.nn.features.cache import Graphs, list_sources
from tpugraphs.nn.features.examples import NO_FEATURES
from tpugraphs.training.data import read_examples
from tpugraphs.training.distributed import DistributedContext
from tpugraphs.training.options import Options, as_keywords, checked
from tpugraphs.training.running import claimed, run_training
from tpugraphs.training.starts import resolve


@as_keywords(Options)
def train(graphs: Graphs, options: Options) -> CostModel:
    """Train layout and tile weights on the labelled `graphs`. A kind with no usable graph keeps the shipped ones.

    `arch` is a name or your own class, and `settings` are its arguments. Unset, it is that of `init`, which is
    a model or a run's folder to fine-tune, or "shipped", or "scratch". `loss` is a name, or a
    function of one graph's scores and log runtimes.

    `valid` selects the weights, where it has useful graphs, and else the share `hold_out` of the programs. `patience`
    is how many validations in a row may bring no gain. Each callback gets each line of the metrics, as a dict. With
    `out`, the run is saved there, with checkpoints from which `resume` continues it. Unset, `steps` and the rest of
    the recipe follow from the architecture and the data. `keep_damaged` keeps graphs whose repeats differ widely.
    """
    options, distributed = checked(options), DistributedContext.join(options.device)
    graphs, folder = list_sources(graphs), None if options.out is None else as_path(options.out)
    with silence(distributed.rank > 0), claimed(folder, options, distributed) as destination:
        began = destination.began or {}
        options.arch = began.get("arch") if options.arch is None else options.arch
        options.keep_damaged |= bool(began.get("keep_damaged"))
        options, start = resolve(options)
        if scorer_class(options.arch).features is NO_FEATURES:
            return run_training([], [], start, options, distributed, destination)
        examples, candidates = read_examples(graphs, options, distributed, start)
        if not examples:
            raise InputError("there is no graph to train on: one needs labels, and two configs whose runtimes differ")
        return run_training(examples, candidates, start, options, distributed, destination)
