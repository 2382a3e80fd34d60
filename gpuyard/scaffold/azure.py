"""What a new project's Azure stacks are filled in with."""

import os
from pathlib import Path

from gpuyard.errors import Refused
from gpuyard.frozen import frozen
from gpuyard.spec.azure import AzureStack
from gpuyard.spec.azure.readiness import cautions, require_deployable
from gpuyard.spec.encoding import read_text
from gpuyard.spec.problems import SpecError
from gpuyard.spec.stack import stack_from_config

POOL = "gpu"

_OPTIONS = {
    "location": "--region",
    "pools": "--size",
    "ssh.allow": "--allow",
    "ssh.keys": "--ssh-key",
    "subscription": "--subscription",
    "team": "--user",
}


@frozen
class Answers:
    region: str = "eastus"
    size: str = "Standard_NC4as_T4_v3"
    allow: str = ""  # ranges, parted by commas or spaces
    subscription: str = ""
    user: str = ""
    key: str = ""

    def stack(self) -> AzureStack:
        """Checked by the stack file's own schema, which also settles each value's spelling."""
        config = {
            "provider": "azure",
            "subscription": self.subscription.strip() or None,
            "location": self.region,
            "team": {"users": self.user.split()},
            "ssh": {"keys": [self.key] if self.key else [], "allow": self.allow.replace(",", " ").split()},
            "pools": {POOL: {"size": self.size}},
        }
        try:
            stack = stack_from_config(config, "init")
        except SpecError as error:
            first, *others = (f"{_option_for(one.field)}: {one.message}" for one in error.problems)
            raise Refused(first, evidence=others) from None
        assert isinstance(stack, AzureStack)
        return stack


def _option_for(field: str) -> str:
    return next((option for name, option in _OPTIONS.items() if field.startswith(name)), field)


def public_key(path: Path | None) -> str:
    """The text of the named key or of the user's usual one. A private key stands for the .pub file beside it."""
    if path is None:
        usual = (Path.home() / ".ssh" / name for name in ("id_ed25519.pub", "id_rsa.pub"))
        if (path := next((one for one in usual if one.is_file()), None)) is None:
            return ""
    path = Path(os.path.expanduser(path))
    if (beside := Path(f"{path}.pub")).is_file():
        path = beside
    if not (text := read_text(path, str(path)).strip()):
        raise Refused(f"{path} is empty.", next_step="Give --ssh-key the .pub file of your key.")
    return text


def left_to_do(stack: AzureStack) -> list[str]:
    try:
        require_deployable("dev", stack)
    except Refused as refusal:
        return [*refusal.evidence, *cautions(stack)]
    return cautions(stack)
