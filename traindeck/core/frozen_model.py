"""The base class of every value that is stored as JSON."""

from pydantic import BaseModel, ConfigDict


class FrozenModel(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)
