"""A real Slurm of three nodes on this host, without accounting. Its users are not root.

Its accounts and host names exist only in a mount namespace of its own. Each node has four GPUs, which are /dev/null.
"""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.project import ROOT, until
from tests.support.sshd import UID, free_port

NODES = ("n1", "n2", "n3")
USERS = {"ml": UID, "other": UID + 1}
PATH = "/usr/local/bin:/usr/bin:/bin"
COMMANDS = ("sbatch", "squeue", "sinfo", "scontrol", "scancel", "sacct")
_DAEMONS = f"{PATH}:/usr/sbin:/sbin"

_CONFIG = """
ClusterName=test
SlurmctldHost=login(127.0.0.1)
SlurmctldPort={port}
AuthInfo=socket={folder}/munge,cred_expire=10
StateSaveLocation={folder}/state
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdSpoolDir={folder}/spool/%n
SlurmdPidFile={folder}/%n.pid
TmpFS={folder}/tmp/%n
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SlurmdParameters=config_overrides
ReturnToService=2
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=1000
GresTypes=gpu
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
KillWait=15
MessageTimeout=30
{settings}
NodeName=DEFAULT CPUs=8 RealMemory=16000 Gres=gpu:a100:4
{nodes}
PartitionName=main Nodes=n[1-3] Default=YES PriorityTier=2 PreemptMode=OFF MaxTime=60
PartitionName=short Nodes=n[1-3] PriorityTier=2 PreemptMode=OFF MaxTime=1 MaxNodes=2
PartitionName=low Nodes=n[1-3] PriorityTier=1 PreemptMode=REQUEUE GraceTime=20
PartitionName=scavenge Nodes=n[1-3] PriorityTier=1 PreemptMode=CANCEL
"""
# Slurm's own pauses, cut short. Its limit on memory is watched by polling, since the nodes have no cgroups.
FOR_TESTS = {
    "MinJobAge": 10,
    "SchedulerParameters": "batch_sched_delay=0,sched_interval=1,bf_interval=2",
    "JobAcctGatherType": "jobacct_gather/linux",
    "JobAcctGatherParams": "OverMemoryKill",
    "JobAcctGatherFrequency": 2,
}


class Cluster:
    """`wrap` goes before a command that is to run on the cluster, and `env` is what Slurm's commands need there."""

    def __init__(self, settings=FOR_TESTS):
        if not all(shutil.which(program, path=_DAEMONS) for program in ("munged", "slurmctld", "slurmd", "sbatch")):
            pytest.skip("needs Slurm (Debian: munge, slurm-client, slurmctld and slurmd)")
        if os.geteuid():
            pytest.skip("needs root, to start Slurm")
        self.folder = Path(tempfile.mkdtemp(prefix="gpuyard-slurm-")).resolve()
        self.folder.chmod(0o755)
        self.env = {"SLURM_CONF": str(self.folder / "slurm.conf")}
        self.daemons = {}
        self._configure(settings)
        try:
            self._start()
        except BaseException:
            self.stop()
            raise

    def run(self, *command, user=None, check=True, **options):
        """As root, or as one of `USERS`. Returns what it printed."""
        words = [*(self.as_user(user) if user else self.wrap), *map(str, command)]
        env = {"PATH": _DAEMONS, **self.env}
        done = subprocess.run(words, env=env, capture_output=True, text=True, timeout=120, **options)
        assert not (check and done.returncode), f"{command}: {done.stderr}"
        return done.stdout.strip()

    def as_user(self, user):
        return [*self.wrap, "setpriv", f"--reuid={USERS[user]}", f"--regid={USERS[user]}", "--clear-groups"]

    def jobs(self, *options):
        """The state of each job that has not ended, by its id."""
        return dict(line.split() for line in self.run("squeue", "-h", "-r", "-o", "%i %T", *options).splitlines())

    def until_forgotten(self, job):
        until(lambda: job not in self.jobs("--states=all"), 180, f"Slurm to forget job {job}")

    def clear(self):
        """End every job, and bring every node back."""
        if jobs := self.jobs():
            self.run("scancel", *jobs, check=False)
        if down := self.run("sinfo", "-h", "-p", "main", "-t", "down,drain", "-o", "%N"):
            self.run("scontrol", "update", f"NodeName={down}", "State=RESUME", check=False)
        until(lambda: not self.jobs(), what="the cluster to be empty")

    def stop(self):
        for process in reversed(self.daemons.values()):
            process.kill()
            process.wait()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _configure(self, settings):
        folder, addresses = self.folder, {node: f"127.0.0.{11 + index}" for index, node in enumerate(NODES)}
        for name in ("state", "empty", *(f"{kind}/{node}" for kind in ("spool", "tmp") for node in NODES)):
            (folder / name).mkdir(parents=True)
        for node in NODES:
            (folder / "tmp" / node).chmod(0o1777)
        for user, uid in USERS.items():
            (folder / "home" / user).mkdir(parents=True)
            os.chown(folder / "home" / user, uid, uid)
        for index in range(4):
            (folder / f"gpu{index}").symlink_to(os.devnull)
        added = {
            "passwd": [f"{user}:*:{uid}:{uid}::{folder}/home/{user}:/bin/sh" for user, uid in USERS.items()],
            "group": [f"{user}:x:{uid}:" for user, uid in USERS.items()],
            "hosts": ["127.0.0.1 login", *(f"{address} {node}" for node, address in addresses.items())],
        }
        files = {name: "\n".join([Path("/etc", name).read_text().rstrip(), *added[name], ""]) for name in added}
        files["slurm.conf"] = _CONFIG.format(
            folder=folder,
            port=free_port(),
            settings="\n".join(f"{name}={value}" for name, value in settings.items()),
            nodes="\n".join(f"NodeName={node} NodeAddr={addresses[node]} Port={free_port()}" for node in NODES),
        )
        files["gres.conf"] = f"Name=gpu Type=a100 File={folder}/gpu[0-3] Flags=nvidia_gpu_env\n"
        files["cgroup.conf"] = "CgroupPlugin=cgroup/v1\n"  # version 2 would ask systemd for a scope
        for name, text in files.items():
            (folder / name).write_text(text)
        (folder / "key").write_bytes(os.urandom(128))
        (folder / "key").chmod(0o600)

    def _start(self):
        folder = self.folder
        if not subprocess.run(["ip", "-4", "-o", "addr", "show", "scope", "global"], capture_output=True).stdout:
            # Slurm resolves no address at all on a host that has only 127.0.0.1.
            subprocess.run(["ip", "addr", "replace", "127.0.0.2/8", "dev", "lo"], check=True)
        mounts = [f"mount --bind {folder}/{name} /etc/{name}" for name in ("passwd", "group", "hosts")]
        script = [*mounts, *_mounts_that_open(_needed_by_users(), folder / "empty"), "hostname login"]
        script += [f"touch {folder}/ready", "exec sleep infinity"]
        holder = self._daemon("namespace", ["unshare", "--mount", "--uts", "sh", "-ec", "\n".join(script)])
        until(lambda: holder.poll() is not None or (folder / "ready").exists())
        assert holder.poll() is None, (folder / "namespace.log").read_text()
        self.wrap = ["nsenter", f"--target={holder.pid}", "--mount", "--uts"]

        files = {"socket": "munge", "key-file": "key", "pid-file": "munge.pid", "seed-file": "seed"}
        options = [f"--{option}={folder}/{name}" for option, name in files.items()]
        self._daemon("munged", [*self.wrap, "munged", "--foreground", "--force", *options])
        until((folder / "munge").exists)
        self._daemon("slurmctld", [*self.wrap, "slurmctld", "-D"])
        for node in NODES:
            line = f"hostname {node} && exec slurmd -D -N {node}"
            self._daemon(node, [*self.wrap, "unshare", "--uts", "sh", "-c", line])
        until(lambda: self.run("sinfo", "-h", "-p", "main", "-o", "%D %T", check=False) == "3 idle", what="the nodes")

    def _daemon(self, name, command):
        with (self.folder / f"{name}.log").open("ab") as log:
            env = {"PATH": _DAEMONS, **self.env}
            self.daemons[name] = subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        return self.daemons[name]


def _needed_by_users():
    """This checkout, its Python, and what CI has installed for the tests."""
    named = [value for name, value in os.environ.items() if name.startswith("GPUYARD_TEST_") and value.startswith("/")]
    return [Path(path).resolve() for path in (ROOT, sys.base_prefix, sys.prefix, *named) if os.path.isdir(path)]


def _mounts_that_open(folders, empty):
    """Commands that show these folders to all users, also where they lie in root's home, and nothing else of that."""
    hidden = {}
    for folder in sorted(set(folders)):
        if closed := next((one for one in reversed(folder.parents) if not one.stat().st_mode & 0o001), None):
            hidden.setdefault(closed, []).append(folder)
    for closed, inside in hidden.items():
        yield f"mount -t tmpfs -o mode=755 tmpfs {empty}"
        for folder in inside:
            yield shlex.join(["mount", "--mkdir", "--rbind", str(folder), str(empty / folder.relative_to(closed))])
        yield shlex.join(["mount", "--move", str(empty), str(closed)])


on_each_provider = pytest.mark.usefixtures("provider")


class Site:
    """A project's user on the cluster. `declare` makes that the project's default stack, `hpc`."""

    def __init__(self, project, lab, cluster, user="ml"):
        self.project, self.cluster, self.user = project, cluster, user
        project.scratch.chmod(0o777)  # jobs leave signs there
        self.share, self.scratch = project.scratch / f"share-{user}", project.scratch / "scratch"
        self.scratch.mkdir(exist_ok=True)
        self.scratch.chmod(0o1777)
        self.bin, self._calls = project.scratch / f"bin-{user}", project.scratch / f"calls-{user}"
        self.bin.mkdir()
        self._calls.touch()
        self._calls.chmod(0o666)
        for name in COMMANDS:
            self.stand_before(name, "")
        self.env = {"PATH": f"{self.bin}:{PATH}", "HOME": str(cluster.folder / "home" / user), **cluster.env}
        self.login = lab.add(user=user, wrap=cluster.wrap, env=self.env)

    def declare(self, ssh=None, others=None, **pool):
        """With `login=None` it has none, as on the cluster itself. `others` are more pools on its share, by name."""
        common = {"login": self.login.host, "share": str(self.share), "scratch": str(self.scratch)}
        pools = {
            name: {key: value for key, value in (common | fields).items() if value is not None}
            for name, fields in {"default": pool, **(others or {})}.items()
        }
        self.project.stack("hpc", provider="slurm", pools=pools, **({"ssh": ssh} if ssh else {}))
        self.project.env["GPUYARD_STACK"] = "hpc"
        self.project.share = self.share

    def stand_in_for_local(self, nodes=1, gpus=0):
        """A part of the cluster that is like a `local` pool. With one GPU a node, a node runs one worker at a time."""
        options = [f"--exclude={','.join(NODES[nodes:])}"] if NODES[nodes:] else []
        self.declare(options=options + (["--exclusive", "--ntasks-per-node=1"] if gpus == 1 else []))

    def until_ended(self):
        """With no client."""
        until(lambda: not any(self.share.glob("pools/*/active/*")), 300, "all runs to end")

    def move_in(self, **pool):
        """From now on the project's commands run on the login node, as the user."""
        project = self.project
        self.declare(login=None, **pool)
        for folder in (project.root, project.home):
            subprocess.run(["chown", "-R", f"{USERS[self.user]}:{USERS[self.user]}", folder], check=True)
        project.env |= self.env | {"USER": self.user, "LOGNAME": self.user}
        project.program = [*self.cluster.as_user(self.user), "env", f"--chdir={project.root}", *project.program]

    def stand_before(self, command, lines):
        """Shell lines that run in front of one of Slurm's commands, which they know as `$real`."""
        note = f'echo "$(date +%s.%N) $(hostname) {command} $*" >> {self._calls}'
        (self.bin / command).write_text(f'#!/bin/sh\nreal=/usr/bin/{command}\n{note}\n{lines}\nexec $real "$@"\n')
        (self.bin / command).chmod(0o755)

    def calls(self, *commands):
        """When each of these was called on the login node, and how."""
        rows = [line.split(None, 2) for line in self._calls.read_text().splitlines()]
        on_login = [(at, call) for at, host, call in rows if host == "login"]
        return [(float(at), call) for at, call in on_login if call.split()[0] in (commands or COMMANDS)]
