"""What `transformers.Trainer` lacks for `token_rows`: it shuffles, and its checkpoints know nothing of the data."""

from typing import TYPE_CHECKING, Any

from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from data_assets.errors import UserError

if TYPE_CHECKING:
    from data_assets.loading.token_rows import TokenRows

_KEY = "data_assets"  # In `trainer_state.json`.


class RowsCallback(TrainerCallback):
    def __init__(self, rows: "TokenRows") -> None:
        self._rows = rows

    def on_init_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        if self._rows.is_mixture:  # `Trainer`'s shuffle would blend the phases, and change with every edit of a budget.
            args.train_sampling_strategy = "sequential"

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **given: Any
    ) -> None:
        rows = self._rows
        if rows.is_mixture and args.train_sampling_strategy != "sequential":
            raise UserError("a mixture must be read in order. Give this callback to Trainer(callbacks=...).")
        if rows.is_mixture and state.num_train_epochs > 1:
            raise UserError(
                f"this run would read the mixture {state.num_train_epochs} times, and a mixture is the budget of a "
                "whole run. Give TrainingArguments num_train_epochs=1, and no max_steps beyond the mixture's end."
            )
        rows_per_step = given["train_dataloader"].total_batch_size * args.gradient_accumulation_steps
        settings = {"rows in a step": rows_per_step, "train_sampling_strategy": args.train_sampling_strategy}
        kept: dict[str, Any] = state.stateful_callbacks  # type: ignore[assignment]
        if state.global_step and not args.ignore_data_skip:
            if _KEY not in kept:
                raise UserError(
                    "this checkpoint was made without rows.callback(), so it does not say what it has read. "
                    "Resume it without the callback, and with the settings and the data that it had."
                )
            rows.resume(kept[_KEY], settings, state.global_step * rows_per_step)
        kept[_KEY] = rows.state(settings)
