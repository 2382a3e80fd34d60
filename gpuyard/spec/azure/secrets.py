"""Where an Azure stack keeps a run's secrets until the run ends."""

from typing import Annotated, Literal, Self

from pydantic import model_validator

from gpuyard.spec.schema import Duration, FieldError, Model, choice

_DAY_S = 86400


class SecretsSpec(Model):
    store: Annotated[Literal["vault", "share"], choice("vault", "share")] = "vault"
    """`vault`: a Key Vault of the stack's own. `share`: files on the work share, and no vault."""
    purge_protection: bool = False
    """Keep deleted secrets, and a deleted vault, recoverable for 7 days. Azure never turns this off again."""
    expiry: Duration = 30 * _DAY_S
    """The time until each secret expires, from 1d to 365d, since policies ask for an expiry date. Key Vault still
    gives out an expired secret, so a longer run is not affected."""

    @property
    def has_vault(self) -> bool:
        return self.store == "vault"

    @model_validator(mode="after")
    def _settings_apply(self) -> Self:
        for field in ("purge_protection", "expiry"):
            if not self.has_vault and getattr(self, field) != SecretsSpec.model_fields[field].default:
                raise FieldError((field,), "has no effect with `store: share`, which makes no vault.")
        if not _DAY_S <= self.expiry <= 365 * _DAY_S:
            raise FieldError(("expiry",), "must be from 1d to 365d.")
        return self
