"""The loader of a mixture, whose states carry over to an edited one."""

from collections.abc import Mapping
from typing import Any

import msgspec

from data_assets.errors import UserError
from data_assets.loading.distributed import Sharding
from data_assets.loading.lanes import LaneMixture
from data_assets.loading.loader import Loader
from data_assets.loading.mixture_windows import MixtureWindows
from data_assets.loading.phases import MixtureSnapshot, resume_mixture
from data_assets.loading.samples import Order
from data_assets.loading.snapshot import Snapshot
from data_assets.loading.state import PHASED, State


class MixtureLoader(Loader):
    def __init__(self, snapshot: MixtureSnapshot, order: Order, sharding: Sharding, settings: dict[str, Any]) -> None:
        self._wanted = snapshot
        super().__init__(snapshot, None, LaneMixture if order.in_blocks else MixtureWindows, order, sharding, settings)

    def _first_state(self, settings: dict[str, Any]) -> State:
        return State(PHASED, settings, str(self._wanted.mixture.asset), self._wanted.name, phases=self._wanted.phases)

    def _read_state(self, given: Mapping[str, Any]) -> State:
        state = super()._read_state(given)
        assert state.phases
        snapshot = resume_mixture(self._wanted, state.phases, state.sample)
        ends = [sum(phase.rows for phase in phases) for phases in (state.phases, snapshot.phases)]
        if state.worker and state.sample >= ends[0] and ends[1] > ends[0]:
            raise UserError(
                "this worker's state was taken at the end of the mixture, so it does not say whose turn is next. "
                "Use an earlier one, or loader.state_dict(batches_consumed=n)."
            )
        return msgspec.structs.replace(state, snapshot=snapshot.name, phases=snapshot.phases)

    def _reopen(self, start: State) -> Snapshot:
        assert start.phases
        return MixtureSnapshot(self._wanted.store, start.phases)
