"""The shell text that carries a job's variables and command to its worker without changing a byte."""

import shlex
from collections.abc import Iterable, Mapping

from gpuyard.plan.pipelines import Command, find_pipelines
from gpuyard.plan.value import Plan

VENV = "venv"  # in the control folder
SLURM_BIN = "slurm-bin"  # likewise

# bash computes these on each use until they are unset, or sets them when it starts.
_BASHS_OWN = {"BASH_ALIASES", "BASH_CMDS", "COMP_WORDBREAKS", "DIRSTACK", "EPOCHREALTIME", "EPOCHSECONDS", "GROUPS"}
_BASHS_OWN |= {"HISTCMD", "IFS", "OPTERR", "OPTIND", "RANDOM", "SECONDS", "SRANDOM"}
_READ_ONLY = ("EUID", "UID")  # bash takes these only from the environment that it starts in


def variables_script(variables: Mapping[str, str]) -> str:
    lines = []
    if ids := [f"{name}={variables[name]}" for name in _READ_ONLY if name in variables]:
        again = f'exec env _gpuyard_again=1 {shlex.join(ids)} /bin/sh "$0" "$_gpuyard_control"'
        lines += [f'[ -n "${{_gpuyard_again:-}}" ] || {again}\n', "unset _gpuyard_again\n"]
    return "".join([*lines, *(_export(name, value) for name, value in variables.items() if name not in _READ_ONLY)])


def _export(name: str, value: str) -> str:
    unset = f'[ -z "${{BASH_VERSION:-}}" ] || unset {name}; ' if name in _BASHS_OWN else ""
    return f"{unset}export {name}={shlex.quote(value)}\n"


def activation_script(control: str) -> str:
    """Puts the job's packages first. It follows the variables, since those may set PATH."""
    return f'export VIRTUAL_ENV={shlex.quote(f"{control}/{VENV}")}\nexport PATH="$VIRTUAL_ENV/bin:$PATH"\n'


def slurm_script(control: str, code: str) -> str:
    """For scripts that were written for sbatch. The function outlasts a change of the PATH."""
    folder = shlex.quote(f"{control}/{SLURM_BIN}")
    return (
        f'export SLURM_SUBMIT_DIR={shlex.quote(code)} _gpuyard_real_srun="$(command -v srun)"\n'
        f'export PATH={folder}:"$PATH"\n'
        f'[ -z "${{BASH_VERSION:-}}" ] || {{ srun() {{ /bin/sh {folder}/srun "$@"; }}; export -f srun; }}\n'
    )


def command_script(command: str | list[str]) -> str:
    return command if isinstance(command, str) else f"_gpuyard_exec {shlex.join(command)}\n"


def settings_script(plan: Plan, setup: str, threads: int | None, launcher: str = "") -> str:
    """What entry.sh and its parts need to know. `setup` is the whole of setup.sh."""
    settings = {"strict": "1" if plan.strict else "", "threads": str(threads or ""), "launcher": launcher}
    settings["is_words"] = "" if isinstance(plan.command, str) else "1"
    for part, text in (("setup", setup), ("command", command_script(plan.command))):
        pipelines = find_pipelines(text)
        doubtful = pipelines.cut_short | pipelines.searching if part == "setup" else pipelines.cut_short
        lists = {"tested": pipelines.tested, "ends": pipelines.ends, "doubtful": doubtful}
        settings |= {f"{name}_in_{part}": _listed(commands) for name, commands in lists.items()}
    links = [f"_gpuyard_link {shlex.join(pair)}\n" for pair in plan.checkpoint_places.items()]
    typed = [_export(name, value) for name, value in (plan.env | plan.sweep_values).items() if name in _BASHS_OWN]
    assignments = [f"_gpuyard_{name}={shlex.quote(value)}\n" for name, value in settings.items()]
    return "".join([*assignments, _function("link_checkpoints", links), _function("restore_typed", typed)])


def _function(name: str, lines: list[str]) -> str:
    return "".join([f"_gpuyard_{name}() {{\n", *lines, ":\n}\n"])


def _listed(commands: Iterable[Command]) -> str:
    return "".join(f" {command.line}:{command.program} " for command in sorted(commands))
