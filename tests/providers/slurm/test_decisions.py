"""What needs no cluster: reading Slurm's text, the request to sbatch, and what becomes of an interrupted run."""

import os
import random
import signal
import subprocess
from dataclasses import replace

import pytest
from pydantic import ValidationError

from gpuyard.agent.slurm import allocation, closing, endings
from gpuyard.agent.slurm.commands import SlurmJob, parse_jobs, seconds
from gpuyard.agent.slurm.handover import Batch, PoolBatch
from gpuyard.agent.slurm.scripts import after_prelude, batch_script
from gpuyard.agent.slurm.waits import JobWait, jobs_ahead, pause_s
from gpuyard.errors import Refused
from gpuyard.plan.value import Fallback, Plan, Shape
from gpuyard.providers.slurm.partitions import read_partitions
from gpuyard.providers.slurm.reasons import waiting_for
from gpuyard.providers.slurm.request import alarm_options, nice, run_options, sbatch_options
from gpuyard.runs.journal import Exit, Held, Step, StoredRun
from gpuyard.runs.transitions import placed_on, taken_away
from gpuyard.share.disk import DiskShare
from gpuyard.share.records import seal, unseal
from gpuyard.spec.slurm import SlurmPool

SINFO = """\
A banner from the site's wrapper
c1|cpu*|allocated+|64|250000|(null)|gpu:0|infinite|n/a|1-infinite|1|none|
g1|gpu|mixed|48|500000|gpu:a100:4(S:0-1),lscratch:900|gpu:a100:2(IDX:0,3),lscratch:0|2-00:00:00|1:00:00|1-2|1|none|
g2|gpu|idle~|48|500000|gpu:8|gpu:(null):0(IDX:N/A)|2-00:00:00|1:00:00|1-2|1|none|
g3|gpu|drained*|48|500000|gpu:v100:1(S:0),gpu:1g.10gb:2(S:1)|gpu:v100:0(IDX:N/A)|2-00:00:00|1:00:00|1-2|1|bad DIMM|
"""


def pool(**fields):
    return SlurmPool(share="/s", **{"partition": "gpu"} | fields)


def test_sinfo_gives_nodes_with_their_gpus_and_states():
    found = read_partitions(SINFO, pool(), "")
    assert [(one.name, one.state, one.detail, [gpu.model for gpu in one.hardware.gpus]) for one in found.machines] == [
        ("g1", "busy", "", ["a100"] * 4),
        ("g2", "powered down", "", ["GPU"] * 8),
        ("g3", "drained", "bad DIMM", ["v100", "1g.10gb", "1g.10gb"]),
    ]
    assert [gpu.index for gpu in found.machines[0].hardware.gpus if gpu.condition] == [0, 3]
    assert [one.node for one in found.per_node] == ["g2", "g1"]
    assert [read_partitions(SINFO, pool(partition=None), own).names for own in ("", "gpu")] == [["cpu"], ["gpu"]]


@pytest.mark.parametrize(
    ("shape", "timeout_s", "fields", "expected"),
    [
        (Shape(1, 2), 0, {}, "--ntasks=1 --nodes=1 --ntasks-per-node=1 --gres=gpu:2 --time=2880"),
        (
            Shape(2, 1, 1.5, 2**30),
            600,
            {},
            "--ntasks=2 --gpus-per-task=1 --cpus-per-task=2 --mem-per-gpu=1024M --time=25",
        ),
        (
            Shape(2, 0, 0, 2**30),
            0,
            {"options": ["-c 4", "-t", "5"]},
            "--ntasks=2 --cpus-per-task=4 --mem-per-cpu=256M -t5",
        ),
        (Shape(2, 0), 0, {"options": ["--cpus-per-gpu=2", "--mem-per-gpu=2G"]}, "--ntasks=2 --time=2880"),
        (
            Shape(1, 4, 0, 2**30),
            10**6,
            {"gpu_type": "a100", "options": ["--gres lscratch:10", "--mem=9G", "--comment=two words"]},
            "--ntasks=1 --nodes=1 --ntasks-per-node=1 --gres=lscratch:10,gpu:a100:4 --mem=1024M --time=2880 "
            "--comment=two words",
        ),
    ],
)
def test_a_shape_becomes_options_of_sbatch(shape, timeout_s, fields, expected):
    options = sbatch_options(shape, timeout_s, pool(**fields), read_partitions(SINFO, pool(**fields), ""))
    assert " ".join(options) == f"--requeue --partition=gpu {expected}"


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("-N2", "`workers`"),
        ("--gres=gpu:1", "`gpus`"),
        ("--output x", "logs"),
        ("ib", "not an"),
        ("-C a -t 5", "several"),
        ("--nice=very", "whole number"),
    ],
)
def test_an_option_that_would_undo_gpuyards_own_is_refused(option, words):
    with pytest.raises(ValidationError, match=words):
        pool(options=[option])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], [0, 100, 10_100]),
        (["--nice"], [0, 100, 10_100]),
        (["--nice=0"], [0, 0, 10_000]),
        (["--nice=5", "--nice 500"], [400, 500, 10_500]),
        (["--nice=-50"], [-150, -50, 9950]),
    ],
)
def test_priorities_lie_around_the_pools_nice_and_ask_for_no_privilege_that_it_does_not(options, expected):
    assert [nice(priority, pool(options=options)) for priority in ("high", "normal", "low")] == expected
    asked = run_options(Plan("run", "run", "true"), pool(options=options), read_partitions(SINFO, pool(), ""))
    assert [option for option in asked if "nice" in option] == [f"--nice={expected[1]}"]


def test_a_wait_is_joined_with_the_pools_own_unless_slurm_has_no_words_for_that():
    options = ["-dafterok:1", "--dependency=singleton", "--begin=22:00"]
    assert JobWait().added_to(options) == options
    joined = ["--begin=now+15", "--begin=22:00", "--dependency=singleton,afterany:7:8_2"]
    assert JobWait(["7", "8_2"], 15).added_to(options) == joined
    assert [pause_s(waits) for waits in (0, 1, 6, 10**6)] == [15, 30, 900, 900]

    either, partitions = pool(options=["-d afterok:1?afterok:2"]), read_partitions(SINFO, pool(), "")
    run_options(Plan("run", "run", "true"), either, partitions)
    with pytest.raises(Refused, match="cannot add `after`"):
        run_options(Plan("run", "run", "true", after=["other"]), either, partitions)


@pytest.mark.parametrize(
    ("sizes", "members", "parallel", "expected"),
    [
        ([9, 9], 9, 0, []),
        ([9, 9], 9, 4, ["1"]),
        ([2, 2, 2], 2, 4, ["1"]),
        ([1, 1], 1, 3, []),
        ([1, 1, 1, 1], 1, 3, ["1"]),
        ([9, 1], 1, 3, ["0"]),
        ([1, 1, 1], 9, 2, ["1", "2"]),
    ],
)
def test_a_sweeps_next_job_follows_those_whose_place_it_takes(sizes, members, parallel, expected):
    assert jobs_ahead([(str(job), size) for job, size in enumerate(sizes)], members, parallel) == expected


@pytest.mark.parametrize("seed", range(20))
def test_however_a_sweep_is_cut_and_whichever_trial_ends_first_no_more_than_parallel_run(seed):
    draw = random.Random(seed)
    for _ in range(50):
        trials, size, parallel = draw.randint(1, 30), draw.randint(1, 8), draw.randint(1, 8)
        left, ahead = {}, {}
        for start in range(0, trials, size):
            members = min(size, trials - start)
            ahead[start] = jobs_ahead(list(left.items()), members, parallel)
            left[start] = members
        while any(left.values()):
            free = [job for job in left if left[job] and not any(left[other] for other in ahead[job])]
            assert 0 < sum(min(left[job], parallel) for job in free) <= parallel, (trials, size, parallel)
            left[draw.choice(free)] -= 1


def test_a_stored_batch_knows_how_to_submit_to_each_later_pool():
    later = [PoolBatch("b", ["-Cb"], "module load b"), PoolBatch("c", ["-Cc"])]
    batch = unseal(Batch, seal(Batch("a", ["-Ca"], alarm_options=["-Cb"], later=later)))
    assert batch.on("b") == Batch("b", ["-Cb"], "module load b", later=later[1:])
    assert batch.on("b").on("a") is None


def test_the_job_that_watches_a_queue_timeout_is_small_and_short():
    large = pool(options=["-t 2-0", "--cpus-per-gpu=8", "-Cib"])
    options = alarm_options(large, read_partitions(SINFO, large, ""))
    assert " ".join(options[2:]) == "--ntasks=1 --nodes=1 --ntasks-per-node=1 --cpus-per-task=1 -Cib --time=5"


def test_a_missed_deadline_moves_a_run_that_has_another_pool():
    cause, plan = endings.end_of("7", SlurmJob("7", "DEADLINE"), None), Plan("run", "run", "true")
    assert closing.step_after(None, StoredRun(plan), cause, {}).outcome.reason == "capacity"
    step = closing.step_after(None, StoredRun(replace(plan, fallbacks=[Fallback("main")])), cause, {})
    assert (step.phase, [move.to for move in step.moves]) == ("queued", ["main"])


def test_workers_that_may_share_a_node_ask_for_whole_cores():
    partitions = read_partitions(SINFO.replace("|1-2|1|", "|1-2|2|"), pool(), "")
    assert "--cpus-per-task=4" in sbatch_options(Shape(4, 1, 3), 0, pool(), partitions)
    assert "--cpus-per-task=3" in sbatch_options(Shape(1, 1, 3), 0, pool(), partitions)
    options = sbatch_options(Shape(4, 1), 0, pool(options=["-c 3"]), partitions)
    assert "--cpus-per-task=4" in options
    assert "-c3" not in options


@pytest.mark.parametrize(("rest", "status"), [("", 0), ("false\ntrue", 1)])
def test_a_prelude_fails_by_its_own_lines_and_not_by_those_of_a_sites_file(tmp_path, rest, status):
    (tmp_path / "site.sh").write_text("unalias nothing 2>/dev/null\nexport OK=yes\n")
    script = after_prelude(f"source {tmp_path}/site.sh\n{rest}", "echo $OK")
    done = subprocess.run(["sh", "-c", script], capture_output=True, text=True, env={"PATH": "/usr/bin:/bin"})
    assert (done.stdout.endswith("yes\n"), done.returncode) == (status == 0, status)


def test_a_prelude_that_hangs_ends_the_job_and_one_that_has_finished_is_no_longer_watched(tmp_path):
    def run_job(prelude, path):
        """Its output stays open for as long as the watch lasts."""
        words = ["sh", "-c", batch_script(prelude, "/bin/echo", ["started"])]
        return subprocess.run(words, capture_output=True, text=True, env={"PATH": path}, timeout=60)

    assert run_job("", "/usr/bin:/bin").stdout.endswith("started\n")

    (tmp_path / "sleep").symlink_to("/bin/true")  # so that ten minutes pass at once
    os.mkfifo(tmp_path / "silent")
    hung = run_job(f"read -r <{tmp_path}/silent", f"{tmp_path}:/usr/bin:/bin")
    assert hung.returncode == -signal.SIGKILL
    assert "have not finished after 10 minutes" in hung.stderr


def test_times_are_read_in_each_of_slurms_forms():
    texts = ["90", "1:30", "1:02:03", "2-3", "2-3:04", "2-03:04:05", "UNLIMITED", "INVALID"]
    assert list(map(seconds, texts)) == [5400, 90, 3723, 183600, 183840, 183845, None, None]


@pytest.mark.parametrize(
    ("reason", "words"),
    [
        ("QOSMaxGRESPerUser", "as much running as you may"),
        ("QOSMaxWallDurationPerJobLimit", "more time than you may"),
        ("AssocGrpBillingMinutes", "used up its allowance"),
        ("QOSMinGRES", "cannot start unless"),
        ("ReqNodeNotAvail, Reserved for maintenance", "next maintenance"),
        ("launch failed requeued held", "`scontrol release 7_2`"),
        ("SomethingNew", "job 7_2 (SomethingNew)"),
    ],
)
def test_a_reason_for_waiting_is_given_in_plain_words_and_in_slurms(reason, words):
    (job,) = parse_jobs(f"7_2|2|PENDING|0|N/A|1:00|{reason}|name|\n")
    assert words in waiting_for(job)
    assert reason in waiting_for(job)


def notice(words):
    return f"slurmstepd: error: *** JOB 7 ON g1 CANCELLED AT 2026-01-02T03:04:05{words} ***\n"


@pytest.mark.parametrize(
    ("state", "log", "expected"),
    [
        (None, notice(""), "cancel"),
        (None, notice(" DUE to SIGNAL Terminated"), "cancel"),
        (None, notice(" DUE TO PREEMPTION"), "preemption"),
        (None, notice(" DUE TO PREEMPTION") + endings.REQUEUE_MARK, "cancel"),
        (None, notice(" DUE TO TIME LIMIT") + endings.ATTEMPT_MARK, "unknown"),
        (None, notice(" DUE TO NODE FAILURE, SEE SLURMCTLD LOG FOR DETAILS"), "node"),
        (None, "slurmstepd: error: Detected 1 oom_kill event in StepId=7.0.", "memory"),
        ("CANCELLED", notice(" DUE TO PREEMPTION"), "cancel"),
        ("TIMEOUT", "", "time_limit"),
        ("OUT_OF_MEMORY", "", "memory"),
    ],
)
def test_a_jobs_end_is_read_from_its_state_or_its_log(state, log, expected):
    job = SlurmJob("7", state) if state else None
    assert endings.end_of("7", job, f"{endings.ATTEMPT_MARK}\n{log}").interruption == expected


def attempts_until_the_end(cause, has_checkpointed, record=None):
    step, plan = Step(), Plan("run", "run", "true")
    while step.phase != "ended" and len(step.attempts) < 100:
        run = StoredRun(plan, step)
        run = replace(run, step=placed_on(run, ["g1"]), held={0: Held("", [], [])}, exits={0: record} if record else {})
        step = taken_away(run, cause, {}, has_checkpointed)
    return len(step.attempts), step.outcome and step.outcome.reason


def test_only_a_run_that_writes_checkpoints_may_be_interrupted_without_end():
    for cause in (endings.time_limit("7"), endings.preempted("7")):
        assert attempts_until_the_end(cause, has_checkpointed=True) == (100, None)
    assert attempts_until_the_end(endings.time_limit("7"), has_checkpointed=False) == (3, "timeout")
    assert attempts_until_the_end(endings.preempted("7"), has_checkpointed=False) == (11, "node_lost")


def test_what_a_worker_did_before_the_interruption_stands():
    assert attempts_until_the_end(endings.preempted("7"), True, Exit("succeeded")) == (1, "succeeded")
    assert attempts_until_the_end(endings.preempted("7"), True, Exit("exit", code=3)) == (1, "exit")


def test_a_command_that_slurms_term_reached_before_its_supervisor_has_not_failed(tmp_path):
    run = StoredRun(Plan("run", "run", "true"))
    run = replace(run, step=placed_on(run, ["g1"]), held={0: Held("", [], [])}, exits={0: Exit("exit", code=143)})
    assert closing.step_after(DiskShare(tmp_path), run, endings.preempted("7"), {}).phase == "queued"
    assert closing.step_after(DiskShare(tmp_path), run, None, {}).outcome.reason == "exit"


def test_gpus_that_cgroups_have_renumbered_are_passed_on_as_given_and_never_shared():
    env = {"SLURM_LOCALID": "1", "CUDA_VISIBLE_DEVICES": "0,1,2,3", "SLURM_STEP_GPUS": "2,3,6,7"}
    assert allocation.gpus_of(env, 2) == allocation.GivenGpus([6, 7], ["2", "3"])
    assert allocation.gpus_of({"SLURM_LOCALID": "0", "CUDA_VISIBLE_DEVICES": "MIG-ab"}, 1).cuda_devices == ["MIG-ab"]
    with pytest.raises(OSError, match="too few"):
        allocation.gpus_of(env, 3)


def test_processes_that_an_engine_starts_for_each_gpu_do_not_all_get_their_tasks_rank():
    env = {"SLURM_PROCID": "1", "SLURM_NTASKS": "2", "PMI_RANK": "1", "SLURM_JOBID": "7", "SLURM_JOB_ID": "7"}
    shown = allocation.job_variables(env, Plan("run", "run", "true", engine="pytorch", shape=Shape(2, 4)))
    assert (shown["SLURM_NODEID"], shown["SLURM_JOB_ID"], shown["SLURM_JOBID"]) == ("1", "7", "7")
    assert shown.keys().isdisjoint(["SLURM_PROCID", "SLURM_NTASKS", "PMI_RANK"])
