"""The command that fits a chip's rates to traces."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import tpugraphs as tg
from tpugraphs._base.display import printable
from tpugraphs.cli.options import Json, emit


def calibrate(
    traces: Annotated[list[Path], Argument(metavar="TRACE...", help="XProf's *.xplane.pb files, or log folders.")],
    out: Annotated[Path, Option(metavar="FILE.json", help="Write the chip here, for `profile --tpu`.")],
    tpu: Annotated[
        str | None, Option(metavar="NAME|FILE", help="The chip to start from. Default: the traces' own, as shipped.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Fit the timing model's rates to traces from your own TPU."""
    from tpugraphs._base.outputs import check_outputs

    check_outputs([out], [*traces, tpu])
    chip = tg.calibrate(traces, tpu)
    chip.save(out)
    emit(f"{chip}\n\nSaved to {printable(str(out))}", chip.to_dict() | {"out": str(out)}, as_json, out)
