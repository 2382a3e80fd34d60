"""Every version of Azure's APIs that gpuyard calls, with the day on which Azure stops serving it, where one is known.

Most are an SDK's default. A test compares this table with the pinned SDKs, and with the versions in our own requests.
"""

from datetime import date
from typing import Literal

from gpuyard.frozen import frozen


@frozen
class Api:
    caller: Literal["pulumi", "client", "node"]
    service: str
    version: str
    retires: date | None = None


VAULT = Api("pulumi", "vaults", "2026-02-01")
# The provider's own vault type. Only a state that 0.1.0 left, and no `up` has moved, still holds one.
RETIRING_VAULT = Api("pulumi", "keyvault", "2024-11-01", retires=date(2027, 2, 27))

APIS = (
    VAULT,
    RETIRING_VAULT,
    Api("pulumi", "authorization", "2022-04-01"),
    Api("pulumi", "authorization", "2022-05-01-preview"),
    Api("pulumi", "compute", "2024-11-01"),
    Api("pulumi", "containerregistry", "2023-01-01-preview"),
    Api("pulumi", "managedidentity", "2023-01-31"),
    Api("pulumi", "network", "2024-05-01"),
    Api("pulumi", "privatedns", "2024-06-01"),
    Api("pulumi", "resources", "2024-03-01"),
    Api("pulumi", "storage", "2024-01-01"),
    Api("client", "authorization", "2022-04-01"),
    Api("client", "compute", "2026-04-01"),
    Api("client", "compute sizes", "2021-07-01"),
    Api("client", "files", "2026-10-06"),
    Api("client", "network", "2018-10-01"),
    Api("client", "prices", "2023-01-01-preview"),
    Api("client", "secrets", "2026-04-01"),
    Api("node", "compute", "2024-11-01"),
    Api("node", "metadata: identity", "2018-02-01"),
    Api("node", "metadata: instance", "2021-02-01"),
    Api("node", "metadata: scheduled events", "2020-07-01"),
    Api("node", "secrets", "7.4"),
    Api("node", "storage", "2024-01-01"),
)
