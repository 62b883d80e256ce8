"""Byte strings made of several parts, for a whole batch at once."""

from itertools import groupby
from operator import add
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_dedupe.records.batch import take

Part = tuple[int | NDArray[Any], int] | list[bytes]
"""Big-endian integers, as an array or a constant, with their width; or byte strings."""


def pack(*parts: Part, order: NDArray[Any] | None = None) -> list[bytes]:
    """For each row, or those that `order` names, its parts joined. Parts of fixed width are joined by numpy."""
    columns = (part if isinstance(part, list) else part[0] for part in parts)
    count = next(len(column) for column in columns if not isinstance(column, int))
    packed: list[bytes] = []
    for is_ragged, run in groupby(map(_grid, parts), lambda grid: isinstance(grid, list)):
        for piece in [_pick(column, order) for column in run] if is_ragged else [_rows(list(run), count, order)]:
            packed = list(map(add, packed, piece)) if packed else piece
    return packed


def _grid(part: Part) -> Any:
    """A row of bytes for each record, or one for all. Byte strings of unequal length stay as they are."""
    if isinstance(part, tuple):
        numbers, width = part
        return np.asarray(numbers, ">u8").reshape(-1, 1).view(np.uint8)[:, 8 - width :]
    joined = b"".join(part)
    if not joined or len(joined) != len(part) * len(part[0]) or max(map(len, part)) != len(part[0]):
        return part
    return np.frombuffer(joined, np.uint8).reshape(len(part), -1)


def _pick(column: list[bytes], order: NDArray[Any] | None) -> list[bytes]:
    return column if order is None else take(column, order.tolist())


def _rows(grids: list[NDArray[np.uint8]], count: int, order: NDArray[Any] | None) -> Any:
    joined, start = np.empty((count, sum(grid.shape[1] for grid in grids)), np.uint8), 0
    for grid in grids:
        joined[:, start : (start := start + grid.shape[1])] = grid
    rows = joined.view(f"V{start}").ravel()
    return (rows if order is None else rows[order]).tolist()
