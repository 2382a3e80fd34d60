import json
import subprocess

import pytest
import yaml

from gpuyard.batchai.convert import convert
from gpuyard.batchai.job import Destination
from gpuyard.batchai.mounts import OLD_ROOT
from gpuyard.errors import Refused
from gpuyard.spec.job import load_job
from tests.support.engines import EXAMPLES

SCRIPT = {"pythonScriptFilePath": "train.py"}
TOOLKIT = {"customToolkitSettings": {"commandLine": "true"}}
KEY = "M4rker" * 14 + "AA=="


@pytest.fixture
def imported(tmp_path):
    """Returns the job as gpuyard reads it back, and the notes as one text."""

    def run(to=None, **properties):
        (tmp_path / "job.json").write_text(json.dumps({"properties": properties}))
        converted = convert(tmp_path / "job.json", to or Destination())
        (tmp_path / "job.yaml").write_text(converted.text)
        return load_job(tmp_path / "job.yaml").job, "\n".join(converted.notes)

    return run


def in_a_shell(job, folder, **variables):
    """What the job prints, in a folder with a space in its name."""
    (code := folder / "the code").mkdir(exist_ok=True)
    env = {"PATH": "/usr/bin:/bin", "GPUYARD_OUTPUT": f"{folder}/out", "GPUYARD_CHECKPOINTS": f"{folder}/kept"}
    script = f"set -e\n{job.setup}\nset +e\n{job.command}"
    return subprocess.check_output(["bash", "-c", script], cwd=code, env=env | job.env | variables, text=True)


def test_the_example_is_imported_and_then_runs_unedited(project):
    printed = project.run("import", "batchai", EXAMPLES / "batchai" / "job.json")
    project.write("job.yaml", printed.stdout.encode())
    assert "gpuyard data put FOLDER work/batchai/files" in printed.stderr
    project.run("data", "put", EXAMPLES / "batchai" / "files", "work/batchai/files")

    assert project.json("train", "--out=results")["state"] == "succeeded"
    assert (project.root / "results/output/Models/line.txt").read_text() == "y = 3.00x + 1.00\n"


def test_a_2017_job_runs_on_two_workers_with_a_cluster_mount_that_is_now_a_folder_here(project):
    project.write("old/show.py", "import sys; print(*sys.argv[1:])")
    toolkit = {
        "pythonScriptFilePath": "$AZ_BATCHAI_INPUT_SCRIPT/show.py",
        "masterCommandLineArgs": "first $AZ_BATCHAI_TASK_INDEX",
        "workerCommandLineArgs": "other $AZ_BATCHAI_TASK_INDEX $AZ_BATCHAI_WORKER_HOSTS",
    }
    properties = {
        "experimentName": "old",
        "nodeCount": "2",
        "inputDirectories": [{"id": "SCRIPT", "path": "/mnt/batch/tasks/shared/LS_root/mounts/external"}],
        "outputDirectories": [
            {"id": "M", "pathPrefix": "$AZ_BATCHAI_MOUNT_ROOT/o", "type": "Model", "createNew": True}
        ],
        "tensorFlowSettings": toolkit,
    }
    project.write("job.json", json.dumps({"location": "eastus", "properties": properties}))
    document = project.json("import", "batchai", "job.json", "--mount", "external=./old")
    project.write("job.yaml", document["yaml"].encode())
    run = project.json("train")

    assert (document["kind"], run["name"]) == ("job", "old")
    assert not any("left out" in note for note in document["notes"])
    assert project.log(run["id"]) == "first 0\n"
    assert project.log(run["id"], rank=1).startswith("other 1 127.0.0.1:")


@pytest.mark.parametrize(
    ("block", "settings", "expected", "note"),
    [
        ("tensorFlowSettings", {**SCRIPT, "workerCount": 3}, ("tensorflow", 3, "python train.py"), ""),
        ("tensorFlowSettings", {**SCRIPT, "parameterServerCount": 1}, ("tensorflow", 2, "python train.py"), "servers"),
        ("pyTorchSettings", {**SCRIPT, "processCount": 8}, ("pytorch", 8, "python train.py"), ""),
        ("pyTorchSettings", {**SCRIPT, "communicationBackend": "TCP"}, ("pytorch", 2, "python train.py"), "gloo"),
        ("caffe2Settings", {**SCRIPT, "commandLineArgs": "-n 1"}, ("none", 2, "python train.py -n 1"), ""),
        ("horovodSettings", {**SCRIPT, "pythonInterpreterPath": "py3"}, ("mpi", 2, "mpirun py3 train.py"), ""),
        ("chainerSettings", {**SCRIPT, "processCount": 1}, ("mpi", 1, "mpirun python train.py"), ""),
        ("chainerSettings", {**SCRIPT, "masterCommandLineArgs": "-g"}, ("mpi", 2, "mpirun python train.py -g"), ""),
        ("cntkSettings", {**SCRIPT, "languageType": "Python"}, ("mpi", 2, "mpirun python train.py"), ""),
        ("cntkSettings", {**SCRIPT, "processCount": 1}, ("none", 1, "python train.py"), ""),
        ("cntkSettings", {"configFilePath": "a b.cntk"}, ("mpi", 2, 'mpirun cntk configFile="a b.cntk"'), ""),
        ("caffeSettings", {"configFilePath": "s.txt"}, ("mpi", 2, "mpirun caffe train --solver=s.txt"), ""),
        ("customMpiSettings", {"commandLine": "./run", "processCount": 4}, ("mpi", 2, "mpirun -np 4 ./run"), "has 2"),
        ("customMpiSettings", {"commandLine": "cd a && ./b"}, ("mpi", 2, "mpirun bash -c 'cd a && ./b'"), ""),
        ("customToolkitSettings", {"commandLine": "mpirun -np 8 a"}, ("mpi", 2, "mpirun -np 8 a"), "own counts"),
        ("customToolkitSettings", {"commandLine": "a | b"}, ("none", 1, "a | b"), "first of 2 nodes"),
    ],
)
def test_every_toolkit_block_becomes_an_engine_workers_and_a_command(imported, block, settings, expected, note):
    job, notes = imported(nodeCount=2, **{block: settings})
    assert (job.engine, job.workers, job.command) == expected
    assert note in notes
    assert (block in notes) == bool(note)


def test_mounts_become_the_stacks_shares_or_else_folders_of_the_work_share(imported):
    volumes = {
        "azureFileShares": [{"azureFileUrl": "https://<ACCOUNT>.file.core.windows.net/sets", "relativeMountPath": "a"}],
        "azureBlobFileSystems": [{"containerName": "<CONTAINER>", "relativeMountPath": "blobs/2018"}],
        "fileServers": [{"fileServer": {"id": "/x/NFS_1"}, "relativeMountPath": "nfs", "sourceDirectory": "/d"}],
    }
    job, _ = imported(
        Destination(shares=["work", "sets", "nfs-1"]),
        mountVolumes=volumes,
        customToolkitSettings={"commandLine": "ls ${AZ_BATCHAI_MOUNT_ROOT}/afs/x"},
    )
    assert job.inputs == {
        "a": "share:sets",
        "blobs_2018": "share:work/batchai/blobs-2018",
        "nfs": "share:nfs-1/d",
        "afs": "share:work/batchai/afs",
    }


def test_variables_expand_in_paths_arguments_and_values_and_all_else_stays_text(imported, tmp_path):
    odd = 'a "b" `id` $(id) \\ é\n\u2028no'
    job, _ = imported(
        environmentVariables=[
            {"name": "ODD", "value": odd},
            {"name": "LATE", "value": f"$AZ_BATCHAI_INPUT_A/{odd}"},
            {"name": "BASE", "value": "$AZ_BATCHAI_JOB_TEMP/base"},
        ],
        inputDirectories=[{"id": "A", "path": "$BASE/in"}],
        outputDirectories=[{"id": "OUT", "pathSuffix": "../up"}],
        jobPreparation={"commandLine": "false; cd /; echo made >$AZ_BATCHAI_OUTPUT_OUT/file # done"},
        customToolkitSettings={"commandLine": 'printf "%s|" $AZ_BATCHAI_INPUT_A "$ODD" "$LATE" "$PWD"'},
    )
    a = f"{tmp_path}/the code/.batchai/temp/job/base/in"
    assert in_a_shell(job, tmp_path).split("|") == [a, odd, f"{a}/{odd}", f"{tmp_path}/the code", ""]
    assert (tmp_path / "out" / "up" / "file").read_text() == "made\n"


def test_a_failed_preparation_fails_the_setup(imported, tmp_path):
    job, _ = imported(jobPreparation={"commandLine": "true; false"}, **TOOLKIT)
    with pytest.raises(subprocess.CalledProcessError):
        in_a_shell(job, tmp_path)


def test_no_key_or_password_is_copied(imported):
    login = {"username": "ada", "password": "M4rker-login"}
    job, notes = imported(
        containerSettings={"imageSourceRegistry": {"image": "a:1", "serverUrl": "https://r.io", "credentials": login}},
        mountVolumes={
            "azureFileShares": [
                {"azureFileUrl": "https://a/b?sig=M4rker", "relativeMountPath": "b", "credentials": {"accountKey": KEY}}
            ],
            "unmanagedFileSystems": [{"mountCommand": "mount -o pw=M4rker", "relativeMountPath": "c"}],
        },
        secrets=[{"name": "ONE", "value": "M4rker-one"}, {"name": "TWO", "valueSecretReference": {"secretUrl": "u"}}],
        environmentVariables=[
            {"name": "STORAGE_KEY", "value": "M4rker-env"},
            {"name": "URL", "value": "https://ada:M4rker-url@host/"},
            {"name": "MAX_TOKENS", "value": "5"},
        ],
        jobPreparation={"commandLine": f"copy {KEY} 'https://a/?sv=1&sig=M4rker%3D'; docker login -u a -p M4rker-p"},
        customToolkitSettings={"commandLine": 'run M4rker-one --db-password "M4rker two" --eos_token end'},
        unknown={"password": "M4rker-unknown"},
    )
    assert "M4rker" not in job.model_dump_json() + notes
    assert (job.image, job.registry.username, job.env) == ("r.io/a:1", "ada", {"MAX_TOKENS": "5"})
    assert job.secrets == ["ONE", "TWO", "STORAGE_KEY", "URL", *(f"IMPORTED_SECRET_{n}" for n in range(1, 6))]
    assert "--eos_token end" in job.command
    assert "REGISTRY_PASSWORD" in notes
    assert "job.json holds keys" in notes


def test_a_pasted_secret_reaches_the_command_again_in_any_kind_of_quotes(imported, tmp_path):
    line = "printf '%s|' --token s3cret 'x?sig=s3cret&y' \"password=s3cret\""
    job, _ = imported(customToolkitSettings={"commandLine": line})
    assert in_a_shell(job, tmp_path, IMPORTED_SECRET_1="a b") == "--token|a b|x?sig=a b&y|password=a b|"


def test_a_secret_that_was_pasted_into_the_preparation_reaches_it_again(imported, tmp_path):
    job, _ = imported(jobPreparation={"commandLine": "# it's needed\necho --source-key s3cret"}, **TOOLKIT)
    assert in_a_shell(job, tmp_path, IMPORTED_SECRET_1="new") == "--source-key new\n"


def test_a_password_in_the_registrys_url_is_not_copied(imported):
    source = {"image": "a:1", "serverUrl": "https://ada:M4rker@r.io/v2/"}
    assert imported(containerSettings={"imageSourceRegistry": source}, **TOOLKIT)[0].image == "r.io/a:1"


def test_a_switch_with_a_secrets_name_leaves_other_numbers_alone(imported):
    variables = [{"name": "USE_TOKEN", "value": "1"}, {"name": "THREADS", "value": "1"}]
    job, _ = imported(environmentVariables=variables, customToolkitSettings={"commandLine": "run --epochs 1 2>&1"})
    assert (job.command, job.env, job.secrets) == ("run --epochs 1 2>&1", {"THREADS": "1"}, ["USE_TOKEN"])


@pytest.mark.parametrize("line", ["echo {}/a", "echo '{}/a'", 'echo "{}/a"', "cat <<END\n{}/a\nEND"])
def test_the_old_mount_root_leads_to_the_new_one_in_any_kind_of_quotes(imported, tmp_path, line):
    job, _ = imported(customToolkitSettings={"commandLine": line.format(OLD_ROOT)})
    assert in_a_shell(job, tmp_path, GPUYARD_INPUT_A="/") == f"{tmp_path}/the code/.batchai/mounts/a\n"


def test_outputs_share_a_folder_only_if_they_did_before(imported, tmp_path):
    job, _ = imported(
        outputDirectories=[
            {"id": name, "pathPrefix": f"$AZ_BATCHAI_MOUNT_ROOT/{mount}", "pathSuffix": "run"}
            for name, mount in [("A", "files"), ("B", "blobs"), ("C", "files")]
        ],
        customToolkitSettings={"commandLine": "echo $AZ_BATCHAI_OUTPUT_A $AZ_BATCHAI_OUTPUT_B $AZ_BATCHAI_OUTPUT_C"},
    )
    assert in_a_shell(job, tmp_path).split() == [f"{tmp_path}/out/{name}" for name in ("run", "run-B", "run")]


def test_all_that_is_not_carried_over_is_listed(imported):
    _, notes = imported(
        nodeCount="<NODES>",
        schedulingPriority="High",
        cluster={"id": "/clusters/nc6"},
        containerSettings={"shmSize": "1g", "novel": 1},
        environmentVariables=[{"name": "CUDA_VISIBLE_DEVICES", "value": "0"}],
        customToolkitSettings={"commandLine": "run $AZ_BATCHAI_INPUT_DATASET $AZ_BATCHAI_PREV_OUTPUT_A"},
    )
    for word in ["nodeCount", "schedulingPriority", "`nc6`", "shmSize", "containerSettings.novel", "CUDA_VISIBLE"]:
        assert word in notes
    assert "set `priority`" in notes
    assert "$AZ_BATCHAI_INPUT_DATASET is used but not set" in notes
    assert "$AZ_BATCHAI_PREV_OUTPUT_A is used but not set" in notes


@pytest.mark.parametrize(
    ("limit", "hours"), [("1.02:30:00", 26.5), ("PT90M", 1.5), ("P2D", 48), ("2 days, 3:00:00", 51), (None, 168)]
)
def test_the_wall_clock_limit_is_the_timeout(imported, limit, hours):
    assert imported(constraints={"maxWallClockTime": limit}, **TOOLKIT)[0].timeout == hours * 3600


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace('"nodeCount": 1,', '/* one */ "NodeCount": "1", // "node"').encode(),
        lambda text: text.replace('"Models"}', '"Models",},').encode(),
        lambda text: json.dumps({**json.loads(text)["properties"], "cntkSettings": None, "id": "x"}).encode(),
    ],
)
def test_a_file_that_is_saved_another_way_gives_the_same_job(tmp_path, saved):
    original, path = EXAMPLES / "batchai" / "job.json", tmp_path / "batchai.json"
    path.write_bytes(saved(original.read_text()))
    assert convert(path, Destination()) == convert(original, Destination())
    assert yaml.safe_load(convert(path, Destination()).text)["timeout"] == "1h30m"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{\n"a": 1\n"password": "M4rker"}', r"job.json:3: not valid JSON"),
        ("", "not valid JSON"),
        ("[1]", "not a Batch AI job"),
        ("[" * 50 + "]" * 50, "nested deeper"),
        ("[" * 100_000, "nested deeper"),
        ('{"nodeCount": 1, "nodeCount": 2}', "`nodeCount` stands twice"),
        ('{"cntkSettings": {"a": 1}, "caffeSettings": {"a": 1}}', "one toolkit"),
        ('{"pyTorchSettings": {"processCount": 1}}', "names no script"),
    ],
    ids=range(8),
)
def test_a_file_that_cannot_be_imported_is_refused_with_its_cause(tmp_path, text, message):
    (tmp_path / "job.json").write_text(text)
    with pytest.raises(Refused, match=message) as refusal:
        convert(tmp_path / "job.json", Destination())
    assert "M4rker" not in str(refusal.value)


def test_a_mount_that_the_job_does_not_read_cannot_be_placed():
    with pytest.raises(Refused, match="Did you mean `files`"):
        convert(EXAMPLES / "batchai" / "job.json", Destination(places={"file": "."}))
