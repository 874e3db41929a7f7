"""The columns that a model was fitted on, and finding them again in another table."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from streamproj.errors import InputError
from streamproj.storage.blocks import time_steps
from streamproj.storage.choice import Choice, ColumnFinder, listing
from streamproj.storage.table import TIME, Column, Table
from streamproj.storage.view import View

_ROWS_FOR_TIME_STEP = 10_000
_FEWEST_STEPS = 20
_UNLIKE = 1.9


@dataclass(frozen=True)
class Schema:
    inputs: tuple[Column, ...]
    targets: tuple[Column, ...]
    source_width: int
    flat_target: bool  # One target, to be returned without a second dimension.
    lags: tuple[int, ...]
    longest_step: float | None

    @classmethod
    def of(cls, view: View, lags: tuple[int, ...]) -> Self:
        table, targets = view.table, view.targets
        is_matrix = targets == table.labels and any(
            len(table.arrays[t.array].shape) > 1 for t in targets
        )
        longest_step = _longest_step(view) if lags else None
        flat_target = len(targets) == 1 and not is_matrix
        return cls(view.inputs, targets, len(table.channels), flat_target, lags, longest_step)

    @property
    def names(self) -> list[str] | None:
        """The inputs' names, if they have any."""
        return [c.label for c in self.inputs] if _are_named(self.inputs) else None

    @property
    def input_labels(self) -> list[str]:
        """A label for every input that the model sees, lagged ones included."""
        suffixes = ["", *(f"[-{lag}]" for lag in self.lags)]
        return [column.label + suffix for suffix in suffixes for column in self.inputs]

    def lagged(self, view: View) -> View:
        return replace(view, lags=self.lags, longest_step=self.longest_step)

    def view(self, table: Table, choice: Choice, *, with_targets: bool = False) -> View:
        """Match columns by name where both sides have names, and otherwise by position."""
        chosen = choice.view(table)
        targets = self._targets(chosen, choice) if with_targets else ()
        if (
            self.longest_step
            and (step := _longest_step(chosen))
            and not 1 / _UNLIKE < step / self.longest_step < _UNLIKE
        ):
            raise InputError(
                f"The times of {table.name} step {step / self.longest_step:.3g} times as far as "
                "those the model was fitted on. Its lags count rows, so use the same rate and unit."
            )
        return self.lagged(replace(chosen, inputs=self._inputs(chosen, choice), targets=targets))

    def _inputs(self, chosen: View, choice: Choice) -> tuple[Column, ...]:
        table, offered = chosen.table, chosen.inputs
        is_narrowed = bool(choice.columns or choice.exclude)
        if _are_named(self.inputs) and _are_named(table.channels) and self.inputs != offered:
            finder, allowed = ColumnFinder(table), set(offered if is_narrowed else table.columns)
            found = [finder.named(column.label) for column in self.inputs]
            missing = [
                c for c, match in zip(self.inputs, found, strict=True) if match not in allowed
            ]
            if missing:
                where = "the chosen columns of " if is_narrowed else ""
                raise InputError(
                    f"The model needs {listing(missing)}, not found in {where}{table.name}."
                )
            return tuple(filter(None, found))
        if len(table.channels) == self.source_width:
            # The same layout, unless the options given say otherwise.
            own = _at_same_places(self.inputs, table)
            allowed = (
                set(offered)
                if is_narrowed
                else set(table.columns) - set(chosen.targets if choice.targets else ())
            )
            if len(own) == len(self.inputs) and allowed.issuperset(own):
                return own
        if len(offered) != len(self.inputs):
            raise InputError(
                f"{table.name} offers {len(offered)} input columns, but the model was fitted on "
                f"{len(self.inputs)}. Choose the same ones with --columns or --exclude."
            )
        return offered

    def _targets(self, chosen: View, choice: Choice) -> tuple[Column, ...]:
        table, targets = chosen.table, chosen.targets
        finder = ColumnFinder(table)
        named = tuple(filter(None, (finder.named(t.name) for t in self.targets if t.name)))
        if len(named) == len(self.targets) and (not choice.targets or {*named} == {*targets}):
            return named
        if not choice.targets:
            is_alike = len(table.channels) == self.source_width
            if is_alike and len(own := _at_same_places(self.targets, table)) == len(self.targets):
                targets = own
            if all(t.name not in (None, "y") for t in (*targets, *self.targets)):
                targets = ()  # Both sides have names, and they differ.
        if len(targets) != len(self.targets):
            raise InputError(
                f"The model predicts {listing(self.targets)}. Say with --target which columns of "
                f"{table.name} hold the true values, one for each."
            )
        return targets


def _at_same_places(columns: tuple[Column, ...], table: Table) -> tuple[Column, ...]:
    there = table.columns
    return tuple(there[column.number] for column in columns if column.number < len(there))


def _are_named(columns: tuple[Column, ...]) -> bool:
    return all(column.name is not None for column in columns)


def _longest_step(view: View) -> float | None:
    """Return the largest step in time that is no gap: half as much again as the usual ones."""
    time = view.table.arrays.get(TIME)
    if time is None or time.dtype.kind not in "iufmM":
        return None
    first = view.rows[:_ROWS_FOR_TIME_STEP]
    steps = time_steps(np.asarray(time[first.start : first.stop]))
    return (
        1.5 * float(np.quantile(steps[steps > 0], 0.9))
        if (steps > 0).sum() >= _FEWEST_STEPS
        else None
    )
