import subprocess

import pytest

from gpuyard.errors import Refused
from gpuyard.plan.arguments import as_command, with_arguments

WORDS = ["two words", "it's", '"quoted"', "$HOME", "$(id)", "a\nb", "", "*", "\\", "#", "-- x"]
SHOW = "printf '[%s]'"


@pytest.mark.parametrize(
    ("command", "before", "after"),
    [
        (SHOW, "", ""),
        (f"{SHOW} first\n\n# the end\n", "[first]", ""),
        (f"{SHOW} first  # it's a comment", "[first]", ""),
        (f"cd / &&\n  {SHOW} \\\n  first;", "[first]", ""),
        (f"true | cat\n{SHOW} $(echo one | cat) 2>&1", "[one]", ""),
        (f"true &\n{SHOW} 'a|b'", "[a|b]", ""),
        (f"{SHOW} <<END\ntext | more\nEND\n", "", ""),
        (f'{SHOW} "$@" last | cat', "", "[last]"),
        (f'show() {{ {SHOW} "$@"; }}\nshow first', "[first]", ""),
        (f'function show {{\n{SHOW} "$@"\n}}\nif true; then show "$@"; fi', "", ""),
    ],
)
def test_arguments_reach_the_program_unchanged(command, before, after):
    shown = subprocess.run(["bash", "-c", with_arguments(command, WORDS)], capture_output=True, text=True).stdout
    assert shown == before + "".join(f"[{word}]" for word in WORDS) + after


@pytest.mark.parametrize(
    "command",
    [
        "a | tee log",
        "a || true",
        "a &",
        "(a)",
        "for x in 1; do a; done",
        "a &\nwait",
        "a\necho done",
        "a; X=1",
        "bash -c 'a'",
    ],
)
def test_a_command_with_no_plain_end_must_say_where_they_go(command):
    with pytest.raises(Refused, match="unclear which one gets the arguments"):
        with_arguments(command, ["x"])
    assert with_arguments(command, []) == command


def test_words_are_a_command_as_they_stand_but_for_a_quoted_line_or_a_leading_variable(tmp_path):
    (program := tmp_path / "my script").touch()
    assert as_command(["python", "a b"]) == ["python", "a b"]
    assert as_command(["python a.py | tee log"]) == "python a.py | tee log"
    assert as_command([str(program)]) == [str(program)]
    assert as_command(["SEED=1", "python"]) == ["env", "SEED=1", "python"]
