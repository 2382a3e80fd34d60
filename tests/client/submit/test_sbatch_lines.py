import pytest

SCRIPT = """\
#!/bin/bash -l
# A comment, then a blank line.

#SBATCH --job-name=train --exclusive -N2  # -t 5 was too short
#SBATCH --gres gpu:a100:4
#SBATCH --mem-per-cpu=4G --time-min=5
##SBATCH --array=1-4
#SBATCH -c   8
echo training
#SBATCH --time=10
"""
SIZES = "`workers` for `-N2`, `gpus` for `--gres gpu:a100:4`, `cpus` for `-c 8`, `memory` for `--mem-per-cpu=4G`"


def said(idle, *arguments):
    return " ".join(idle.cli(*arguments).err.split())


@pytest.mark.parametrize("data", [SCRIPT.encode(), SCRIPT.replace("\n", "\r\n").encode("utf-8-sig")])
@pytest.mark.parametrize("command", ["bash 'my job.sh' && echo done", ["bash", "my job.sh"]])
def test_each_size_that_only_the_script_states_is_named_with_its_field(idle, command, data):
    idle.project.write("my job.sh", data)
    idle.project.job(command)
    note = f"The #SBATCH lines in my job.sh have no effect. Set the job's {SIZES}."
    assert note in said(idle, "train", "--detach")
    assert note in said(idle, "validate")


def test_a_field_that_the_job_sets_is_not_named(idle):
    idle.project.write("job.sh", "#SBATCH --time=1:00:00 --array=0-3\n")
    words = ["--", "sh", "job.sh"]
    assert "job's `sweep` for `--array=0-3`." in said(idle, "run", "--detach", "--set=timeout=1h", *words)
    assert "SBATCH" not in said(idle, "run", "--detach", "--set=timeout=1h", "--set=sweep={N: [1]}", *words)


def test_lines_that_were_pasted_into_the_command_count_too(idle):
    idle.project.job("#SBATCH --gpus-per-node=8\ntrue")
    assert "in the command have no effect. Set the job's `gpus` for" in said(idle, "train", "--detach")


def test_lines_that_ask_for_nothing_more_than_the_job_gets_need_no_note(idle):
    idle.project.write("job.sh", "#SBATCH --nodes=1 --gres=scratch:10 --output=a.txt\n")
    idle.project.write("weights.bin", bytes(range(256)))
    idle.project.job("sh job.sh weights.bin . absent")
    assert "SBATCH" not in said(idle, "train", "--detach")
