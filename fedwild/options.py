"""The base of every validated group of settings."""

from pydantic import BaseModel, ConfigDict


class Options(BaseModel):
    """Immutable settings that refuse unknown keys."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,  # A command uses few of them, and should start at once.
    )
