"""Ask `nvidia-smi`, and read its answers."""

import os
import re
import shutil
import time
from dataclasses import field, replace

from gpuyard.frozen import frozen
from gpuyard.node import commands
from gpuyard.pools.heartbeats import Gpu

WSL_PROGRAM = "/usr/lib/wsl/lib/nvidia-smi"  # WSL puts it on the PATH of its own shells, but not of SSH sessions

_FIELDS = "index,uuid,memory.total,memory.used,utilization.gpu,ecc.errors.uncorrected.volatile.total,mig.mode.current"
_CSV = "--format=csv,noheader,nounits"
GPUS = (f"--query-gpu={_FIELDS},name", _CSV)
PROCESSES = ("--query-compute-apps=gpu_uuid,pid,used_memory,process_name", _CSV)
LISTING = ("-L",)
REPORT = ("-q", "-x")  # everything, so it is slow
TOPOLOGY = ("topo", "-m")

# The legend of `nvidia-smi topo -m`, slowest first. From PXB on, traffic stays clear of the CPU.
_LINK_RANKS = {"SYS": 0, "SOC": 0, "NODE": 0, "PHB": 1, "PXB": 2, "PIX": 3}


@frozen
class GpuProcess:
    """One that computes on a GPU. Those that only draw are not among them."""

    gpu_uuid: str
    pid: str
    used_bytes: int = 0
    program: str = ""


@frozen
class MigDevice:
    number: int  # on its card
    profile: str
    uuid: str


@frozen
class MigUse:
    memory_bytes: int = 0
    used_bytes: int = 0
    pids: frozenset[str] = frozenset()


@frozen
class SmiReport:
    """What only the full report tells."""

    drawing: set[str] = field(default_factory=set)  # the ids of processes that draw as well as compute
    mig: dict[tuple[str, int], MigUse] = field(default_factory=dict)  # by the card's UUID and the device's number


class Session:
    """Questions that share one deadline."""

    def __init__(self, timeout_s: float) -> None:
        self._deadline = time.monotonic() + timeout_s
        self._program = WSL_PROGRAM if not shutil.which("nvidia-smi") and is_wsl() else "nvidia-smi"

    def ask(self, question: tuple[str, ...]) -> commands.Result:
        return commands.run([self._program, *question], max(1, round(self._deadline - time.monotonic())))


def is_wsl() -> bool:
    return os.path.exists(WSL_PROGRAM)


def parse_gpus(text: str) -> list[Gpu]:
    gpus = []
    for line in text.splitlines():
        cells = [cell.strip() for cell in line.split(",", 7)]
        if len(cells) < 8 or not cells[0].isdecimal():
            continue
        index, uuid, total, used, busy, ecc_errors, mig, model = cells
        gpu = Gpu(int(index), model, uuid, _number(total) << 20, _number(used) << 20, _number(busy))
        if fault := re.search(r"\[(GPU requires reset|GPU is lost|Unknown Error)\]|ERR!", line):
            gpu = replace(gpu, problem=f"unhealthy: {fault[1] or 'nvidia-smi reports an error'}", condition="unhealthy")
        elif _number(ecc_errors):
            gpu = replace(gpu, problem=f"unhealthy: {ecc_errors} uncorrected memory errors", condition="unhealthy")
        elif mig == "Enabled":
            gpu = replace(gpu, problem="in MIG mode, with no MIG device", condition="divided")
        gpus.append(gpu)
    return gpus


def parse_processes(text: str) -> list[GpuProcess]:
    """A name may be a whole command line. On WSL it is often `[Not Found]`."""
    rows = re.findall(r"^((?:GPU|MIG)-\S+), *([^,\n]+), *([^,\n]*), *(.*)$", text, re.MULTILINE)
    return [
        GpuProcess(
            uuid, pid, _number(used) << 20, "" if name.startswith("[") else os.path.basename(name.split(" -")[0])
        )
        for uuid, pid, used, name in rows
    ]


def parse_mig_devices(text: str) -> dict[str, list[MigDevice]]:
    """By their card's UUID."""
    devices: dict[str, list[MigDevice]] = {}
    card = ""
    for line in text.splitlines():
        if found := re.match(r"GPU \d+: .*\(UUID: (GPU-[^)]+)\)", line):
            card = found[1]
        elif found := re.match(r"\s+MIG (\S+)\s+Device\s+(\d+): \(UUID: (MIG-[^)]+)\)", line):
            devices.setdefault(card, []).append(MigDevice(int(found[2]), found[1], found[3]))
    return devices


def parse_report(text: str) -> SmiReport:
    from xml.etree import ElementTree  # most hosts never need it

    def instance(element: ElementTree.Element) -> tuple[str | None, str | None]:
        return element.findtext("gpu_instance_id"), element.findtext("compute_instance_id")

    def memory(device: ElementTree.Element, which: str) -> int:
        return _number(device.findtext(f"fb_memory_usage/{which}", "")) << 20

    report = SmiReport()
    try:
        cards = ElementTree.fromstring(text).findall("gpu")
    except ElementTree.ParseError:
        return report
    for card in cards:
        processes = card.findall("processes/process_info")
        report.drawing.update(one.findtext("pid", "") for one in processes if "G" in one.findtext("type", ""))
        for device in card.findall("mig_devices/mig_device"):
            pids = frozenset(one.findtext("pid", "") for one in processes if instance(one) == instance(device))
            key = card.findtext("uuid", ""), _number(device.findtext("index", ""))
            report.mig[key] = MigUse(memory(device, "total"), memory(device, "used"), pids)
    return report


def parse_links(text: str) -> dict[tuple[int, int], int]:
    """A rank for each pair of GPUs (low, high). The higher, the faster."""
    rows = [(int(row[1]), row[2].split()) for row in re.finditer(r"^GPU(\d+)\s+(.*\bX\b.*)$", text, re.MULTILINE)]
    return {
        (gpu, other): 3 + int(cell[2:]) if re.fullmatch(r"NV\d+", cell) else _LINK_RANKS.get(cell, 0)
        for gpu, cells in rows
        for (other, _), cell in zip(rows, cells, strict=False)
        if gpu < other
    }


def _number(cell: str) -> int:
    """0 for `[N/A]`, `[Insufficient Permissions]` and the like."""
    digits = cell.strip().removesuffix(" MiB")
    return int(digits) if digits.isdecimal() else 0
