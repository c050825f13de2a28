"""The `compute` section."""

from typing import Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from data_assets.config.section import Section


class Compute(Section):
    workers: PositiveInt | None = None  # Default: as many as this process has cores and memory for.
    gpus: NonNegativeInt | None = None  # Default: all there are.
    # Ray takes other words, such as "local", as a request to start a cluster.
    ray: str | None = Field(default=None, pattern=r"^(auto|[^/\s]+:\d{1,5})$")

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if self.ray and self.workers:
            raise ValueError("workers counts this machine's processes, so it cannot go with ray")
        return self
