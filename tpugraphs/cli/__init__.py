"""The `tpugraphs` command. Commands import what they need when they run, so that `--help` is instant."""

import logging
import sys
import warnings
from collections.abc import Sequence

import typer

from tpugraphs._base.display import printable
from tpugraphs._base.errors import InputError
from tpugraphs._base.progress import log
from tpugraphs.cli import calibrating, competing, evaluating, files, learning, profiling, ranking, submissions, tuning

app = typer.Typer(
    help="Rank, tune and explain XLA's layout and tile configs for TPUs.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    learning.demo,
    files.download,
    files.inspect,
    files.convert,
    competing.compete,
    learning.train,
    learning.crossval,
    evaluating.evaluate,
    ranking.rank,
    profiling.profile,
    calibrating.calibrate,
    tuning.explain,
    tuning.tune,
    submissions.submit,
    submissions.score,
    submissions.blend,
):
    app.command()(command)


class _OneLine(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(record.getMessage())


def main(arguments: Sequence[str] | None = None) -> None:
    handler, level = logging.StreamHandler(), log.level
    handler.setFormatter(_OneLine())
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: log.warning("Warning: %s", message)
            app(arguments, prog_name="tpugraphs")
    except InputError as error:
        print(f"tpugraphs: {printable(str(error))}", file=sys.stderr)
        sys.exit(2)
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
