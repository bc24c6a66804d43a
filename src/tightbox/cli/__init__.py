"""The command line. Each command imports what it needs when it runs, so that `--help` answers at once."""

import atexit
import gc
import io
import logging
import sys
from typing import Annotated

import typer

import tightbox
from tightbox.cli import check, convert, demo, evaluate, explain, export, import_, models, predict, refine, train
from tightbox.cli.terminal import NoticeHandler
from tightbox.errors import TightboxError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,  # plain help, which spares importing Rich
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(demo.demo)
app.command()(train.train)
app.command()(predict.predict)
app.command()(evaluate.evaluate)
app.command()(explain.explain)
app.command()(refine.refine)
app.command()(check.check)
app.command()(convert.convert)
app.command()(export.export)
app.command("import")(import_.import_)
app.command()(models.models)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"tightbox {tightbox.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Object detection whose boxes fit."""


def main(arguments: list[str] | None = None) -> None:
    """Run a command. What the user can mend ends it with one message and status 1."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # class names survive a redirect under any locale
    atexit.register(gc.freeze)  # or Python spends most of a second on taking torch's modules apart
    logger, handler = logging.getLogger("tightbox"), NoticeHandler()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        app(arguments, prog_name="tightbox")
    except (TightboxError, OSError) as error:
        print(f"Error: {_describe(error)}", file=sys.stderr)
        sys.exit(1)
    finally:
        logger.removeHandler(handler)


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}."
    return str(error)
