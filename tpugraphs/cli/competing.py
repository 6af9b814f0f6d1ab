"""The command for the competition."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from tpugraphs.cli.imports import Imports
from tpugraphs.cli.options import Data
from tpugraphs.cli.training_flags import training_flags

_MINUTES = 60


@training_flags("arch", "settings", "loss", "hold_out", "device", "skip_bad")
def compete(
    out: Annotated[Path, Option(metavar="DIR", help="Gets the runs and the submission.")] = Path("runs/full"),
    data: Data = None,
    no_download: Annotated[bool, Option("--no-download", help="Use the splits that are there.")] = False,
    minutes: Annotated[
        float | None, Option(metavar="N", help="For all after the download. Default: 60, times any --effort above 1.")
    ] = None,
    seeds: Annotated[int, Option(metavar="N", help="The members of each ensemble.")] = 2,
    imports: Imports = None,
    width: Annotated[int | None, Option(metavar="N", help="Short for --set width=N.")] = None,
    layers: Annotated[int | None, Option(metavar="N", help="Short for --set layers=N.")] = None,
    effort: Annotated[float, Option(metavar="X", help="A factor on the steps that the architecture asks for.")] = 1.0,
    eval_indices: Annotated[
        Path | None, Option(metavar="DIR", help="Holds xla_default.json etc. Default: eval_indices in the dataset.")
    ] = None,
    url: Annotated[str | None, Option(help="Where the tars are. Default: the official place.")] = None,
    **given: Any,
) -> None:
    """Download, train, validate and write a checked Kaggle submission, in a set time. The same command resumes."""
    from tpugraphs._base.atomic import as_path
    from tpugraphs._base.progress import silence
    from tpugraphs.data.download import OFFICIAL_URL
    from tpugraphs.kaggle.compete.compete import Competition
    from tpugraphs.training.distributed import DistributedContext
    from tpugraphs.training.options import Options, checked
    from tpugraphs.training.starts import resolve

    sizes = {name: value for name, value in (("width", width), ("layers", layers)) if value is not None}
    options, _ = resolve(checked(Options(**given | {"settings": sizes | given["settings"]})))
    competition = Competition(
        out=as_path(out),
        options=options,
        seeds=seeds,
        minutes=_MINUTES * max(effort, 1) if minutes is None else minutes,
        effort=effort,
        eval_indices=eval_indices and as_path(eval_indices),
        distributed=DistributedContext.join(options.device),
    )
    with silence(competition.distributed.rank > 0):
        competition.run(data, None if no_download else url or OFFICIAL_URL)
