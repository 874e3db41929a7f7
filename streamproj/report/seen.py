"""Whether a model has learnt from the rows that it is judged on."""

import numpy as np

from streamproj.errors import InputError
from streamproj.model.model import Model
from streamproj.rows import Rows
from streamproj.storage.choice import Choice
from streamproj.storage.table import TIME
from streamproj.storage.view import View

_ROWS_LOOKED_UP = 32


def was_seen(model: Model, view: View, rows: Rows) -> bool:
    """Tell whether the model has learnt from rows of this sample, which is in random order."""
    try:
        positions = [position for position in model.positions if position.is_in(view)]
    except InputError:  # A changed copy of a store that it has read.
        return True
    for position in positions:
        is_seen = (rows.index >= position.first_row) & (rows.index < position.rows)
        if position.until and rows.time is not None:
            (until,) = Choice(where=[position.until]).view(view.table).conditions
            is_seen &= until.holds({TIME: rows.time})
        if _meets(model.where, view, rows.index[is_seen]):
            return True
    return False


def _meets(where: tuple[str, ...], view: View, index: np.ndarray) -> bool:
    """Look a few rows up, since the conditions may be on columns that the sample lacks."""
    try:
        conditions = Choice(where=where).view(view.table).conditions
    except InputError:  # A copy without those columns.
        conditions = ()
    narrow = View(view.table, view.targets, (), view.rows, conditions)
    return any(len(narrow.block(range(row, row + 1)).read()) for row in index[:_ROWS_LOOKED_UP])
