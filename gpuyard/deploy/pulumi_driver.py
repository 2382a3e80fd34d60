"""The Pulumi CLI, driven through the Automation API. The program runs in this process."""

import contextlib
import shutil
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from pulumi import automation

from gpuyard.deploy.changes import Change, Events
from gpuyard.deploy.failures import RetiredVaultApi, explain
from gpuyard.errors import Refused
from gpuyard.infra import declare
from gpuyard.spec.project import Target

OLDEST_CLI = "3.272.0"  # the program needs state migrations
INSTALL = "brew install pulumi/tap/pulumi" if sys.platform == "darwin" else "curl -fsSL https://get.pulumi.com | sh"


class _Command(automation.PulumiCommand):
    """The Automation API has no argument for --ignore-protect."""

    ignore_protect = False

    def run(
        self,
        args: list[str],
        cwd: str,
        additional_env: Mapping[str, str],
        on_output: Callable[[str], Any] | None = None,
        on_error: Callable[[str], Any] | None = None,
    ) -> automation.CommandResult:
        if self.ignore_protect and args[0] in ("preview", "up", "destroy"):
            args = [*args, "--ignore-protect"]
        return super().run(args, cwd, additional_env, on_output, on_error)


def _find_command() -> _Command:
    installed = Path.home() / ".pulumi"  # where the installer puts it; PATH has it only in a new shell
    on_path = shutil.which("pulumi")
    if not on_path and not (installed / "bin" / "pulumi").is_file():
        raise Refused("This command needs the Pulumi CLI, which is not installed.", next_step=f"Run: {INSTALL}")
    try:
        command = _Command(root=None if on_path else str(installed))
    except automation.InvalidVersionError as error:
        raise Refused("This Pulumi CLI cannot be used.", evidence=[str(error)], next_step=f"Run: {INSTALL}") from None
    if command.version and command.version.compare(OLDEST_CLI) < 0:
        message = f"The Pulumi CLI is {command.version}, and gpuyard needs {OLDEST_CLI} or later."
        raise Refused(message, next_step=f"Run: {INSTALL}")
    return command


@contextlib.contextmanager
def _interrupts_deferred() -> Iterator[None]:
    """Ctrl-C reaches Pulumi too, which then ends its open steps and saves the state. It needs us alive for that."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    interrupted = threading.Event()
    before = signal.signal(signal.SIGINT, lambda *_: interrupted.set())
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
        if interrupted.is_set():
            raise KeyboardInterrupt


def _without_secrets(outputs: automation.OutputMap) -> dict[str, Any]:
    return {name: output.value for name, output in outputs.items() if not output.secret}


class PulumiDriver:
    """One stack. Every operation refreshes first, whatever Pulumi.yaml says: else an update resets a pool's size."""

    def __init__(self, target: Target) -> None:
        if target.project is None:
            raise Refused(
                "There is no Pulumi.yaml here or in a folder above.",
                next_step="Change into your project. The built-in `local` stack needs no deployment.",
            )
        self._target = target
        self._command = _find_command()
        # Given project or stack settings, the SDK would rewrite Pulumi.yaml and drop the keys that it does not know.
        self._workspace = automation.LocalWorkspace(
            work_dir=str(target.project.root),
            program=lambda: declare(target.stack),
            pulumi_command=self._command,
            env_vars={"PULUMI_SKIP_UPDATE_CHECK": "true"},
        )
        self._stack: automation.Stack | None = None
        self._runs_program_first = False

    def exists(self) -> bool:
        with self._explaining("open", Events()), contextlib.suppress(automation.StackNotFoundError):
            self._stack = self._stack or automation.Stack.select(self._target.name, self._workspace)
        return self._stack is not None

    def outputs(self) -> dict[str, Any]:
        with self._explaining("read", Events()):
            return _without_secrets(self._open().outputs())

    def preview_up(self) -> list[Change]:
        """This also lists what `protect` would stop, so that a refusal can name it."""
        try:
            return self._preview_up()
        except RetiredVaultApi:
            self._runs_program_first = True  # which moves the vault to a newer API before it is refreshed
            return self._preview_up()

    def _preview_up(self) -> list[Change]:
        with self._operation("preview", ignore_protect=True) as events:
            self._open().preview(refresh=True, run_program=self._runs_program_first, on_event=events)
        return events.changes

    def preview_destroy(self, delete_data: bool) -> list[Change]:
        with self._operation("preview", delete_data) as events:
            try:
                self._open().preview_destroy(refresh=True, exclude_protected=not delete_data, on_event=events)
            except RuntimeError as error:
                # When only protected resources are left, Pulumi ends with no events, which its SDK does not expect.
                if "summary event" not in str(error) or events.changes:
                    raise
        return events.changes

    def up(self, delete_data: bool, listener: Callable[[Change], None]) -> tuple[list[Change], dict[str, Any]]:
        with self._operation("deploy", delete_data, listener) as events:
            if self._runs_program_first:  # it must still see what policies have added to the other resources
                self._open().refresh(exclude=["**:keyvault:Vault::**"], show_secrets=False)
            done = self._open().up(
                refresh=True, run_program=self._runs_program_first, on_event=events, show_secrets=False
            )
        return events.changes, _without_secrets(done.outputs)

    def destroy(self, delete_data: bool, listener: Callable[[Change], None]) -> list[Change]:
        with self._operation("destroy", delete_data, listener) as events:
            self._open().destroy(refresh=True, exclude_protected=not delete_data, on_event=events, show_secrets=False)
        return events.changes

    def _open(self) -> automation.Stack:
        self._stack = self._stack or automation.Stack.create_or_select(self._target.name, self._workspace)
        return self._stack

    @contextlib.contextmanager
    def _operation(
        self, name: str, ignore_protect: bool, listener: Callable[[Change], None] | None = None
    ) -> Iterator[Events]:
        events = Events(listener)
        self._command.ignore_protect = ignore_protect
        with _interrupts_deferred(), self._explaining(name, events):
            yield events

    @contextlib.contextmanager
    def _explaining(self, operation: str, events: Events) -> Iterator[None]:
        try:
            yield
        except automation.CommandError as error:
            raise explain(operation, self._target.name, events.failures, str(error)) from error
