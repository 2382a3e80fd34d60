"""Put this release's agent on a share."""

from gpuyard import __version__
from gpuyard.agent import loader
from gpuyard.agent.bundle import bundle
from gpuyard.providers.agent_stamp import AgentStamp, own_stamp, read_stamp
from gpuyard.providers.base import Warn
from gpuyard.share import layout
from gpuyard.share.protocol import Share, Upload, read_one
from gpuyard.share.records import seal


def publish_agent(share: Share, warn: Warn = lambda _: None, trust_name: bool = False) -> bool:
    """Nodes run the newest agent on the share. So this adds ours unless that one is ours, or is newer.

    With `trust_name`, one that is named as ours is not read. True if a damaged agent was replaced.
    """
    names = share.names(layout.AGENTS)
    if trust_name and _is_ours(loader.newest(names) or ""):
        return False
    serial = max((parsed[1] for name in names if (parsed := loader.parse_name(name))), default=0)
    ours, damaged, present = f"{serial + 1:06d}-{__version__}-{bundle().digest}.zip", list[str](), None
    while name := loader.newest(set(names).difference(damaged)):
        if (present := read_stamp(read_one(share, f"{layout.AGENTS}/{name}"))) is not None:
            break
        damaged.append(name)
    if not (name and present and _stays(name, present, ours, warn)):
        archive = bundle().archive(seal(own_stamp()))
        share.upload([Upload(f"{layout.AGENTS}/{ours}", len(archive), lambda: [archive])])
    if damaged:  # only now, or nodes would meanwhile go back to an older one
        share.remove([f"{layout.AGENTS}/{name}" for name in damaged])
        warn(f"The agent {damaged[0]} was damaged on the share, and has been replaced.")
    return bool(damaged)


def _is_ours(name: str) -> bool:
    return name.endswith(f"-{bundle().digest}.zip")


def _stays(name: str, stamp: AgentStamp, ours: str, warn: Warn) -> bool:
    if _is_ours(name) or loader.newest([name, ours]) == name:
        return True
    if f"-{__version__}-" in name and stamp.outranks(own_stamp()):
        warn(f"The nodes keep the agent of another, newer checkout of gpuyard {__version__}. Update yours.")
        return True
    return False
