"""The entry point: gathers the verbs, and turns an error into a message and an exit status."""

import atexit
import gc
import importlib
import io
import json
import os
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from gpuyard import __version__
from gpuyard.cli.commands import App
from gpuyard.cli.output import Output
from gpuyard.errors import GpuyardError, HostError
from gpuyard.wording import printable

# The modules in `verbs`, in the order of the help: as a user comes to need them.
VERBS = (
    *("run", "train", "rerun", "runs", "status", "logs", "wait", "fetch", "cancel", "rm"),
    *("shell", "dev", "forward"),
    *("debug", "report", "compare", "tensorboard", "spark_ui"),
    *("init", "validate", "doctor", "sizes", "preview", "up", "destroy", "cost", "schema", "import_"),
    *("nodes", "scale", "reconcile", "ssh", "exec", "data"),
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"gpuyard {__version__}")
        raise typer.Exit


def _top(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
    debug: Annotated[bool, typer.Option("--debug", help="Show a traceback on errors. Works after a verb too.")] = False,
) -> None:
    """GPU training on Azure, your own SSH hosts or a laptop, with no server to look after."""


def build_app(verbs: Sequence[str] = VERBS) -> typer.Typer:
    app = App(
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
        epilog="Start with `gpuyard train`, which runs job.yaml, or else a sample that needs no download.",
    )
    app.callback()(_top)
    for name in verbs:
        importlib.import_module(f"gpuyard.cli.verbs.{name}").register(app)
    return app


def main() -> None:
    # Most of a short command's objects come from imports and are never garbage, so collecting is time lost.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    sys.setswitchinterval(0.0005)  # by default, each step of signing in would wait 5 ms for the thread that imports
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")  # it would look for them in every installed package
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    arguments = sys.argv[1:]
    end = arguments.index("--") if "--" in arguments else len(arguments)
    own = arguments[:end]
    needed = own[:1] if own and own[0] in VERBS else VERBS  # setting up the others would only cost time
    try:
        build_app(needed)([*(word for word in own if word != "--debug"), *arguments[end:]])
    except Exception as error:
        if "--debug" in own:
            import traceback

            traceback.print_exc()
        sys.exit(_report(error, as_json="--json" in own))


def _report(error: Exception, as_json: bool) -> int:
    if not isinstance(error, GpuyardError):
        cause = str(error) if isinstance(error, OSError) else f"Unexpected {type(error).__name__}: {error}"
        error = HostError(cause, next_step="Run the command again with --debug to see where it happened.")
    label = "\x1b[1;31mError:\x1b[0m" if sys.stderr.isatty() and not os.environ.get("NO_COLOR") else "Error:"
    lines = [error.message, *(f"  {line}" for line in error.evidence), error.next_step]
    print(label, printable("\n".join(filter(None, lines))), file=sys.stderr)
    if as_json and not Output.has_document:
        fields = {"message": error.message, "evidence": error.evidence, "next_step": error.next_step}
        print(json.dumps({"error": fields}, indent=2))
    return error.exit_status
