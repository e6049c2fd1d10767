"""The fields of a cell of `Moments`, and the arithmetic that all loops which fill one share.

Sums are taken about a *shift*. With d = u - shift, the sum of squares about the mean, M2, is
sum(w d²) - sum(w d)² / sum(w). The shift starts at the first value, or the mean of a few. It is
moved to the mean whenever that subtraction would lose more than two bits; the block is then summed
again while it is in cache. A constant has d = 0 in every row, so its M2 is exactly 0.

Moving a shift is an identity that never divides by a weight, so negative weights and parts of zero
weight are safe.
"""

from typing import TypeAlias

from fastmetrics._jit.intrinsics import accumulate, accumulate_product
from fastmetrics._jit.kernel import jitable
from fastmetrics._statistics.arithmetic import Floats, add, add_sum
from fastmetrics._statistics.statistic import merge_kernel

# The fields of a cell. U and V each begin the fields of one variable. The others after STARTED are
# compensated sums, which take two fields each.
STARTED, WEIGHT, PRODUCTS, ABSOLUTE_V, SQUARED_V, U, V, END = 0, 1, 3, 5, 7, 9, 14, 19
# The fields of a variable, counted from U or V.
SHIFT, SUM, SQUARES = 0, 1, 3
_SUM_FIELDS = (WEIGHT, PRODUCTS, ABSOLUTE_V, SQUARED_V, U + SUM, U + SQUARES, V + SUM, V + SQUARES)

# What one block adds to each of the sums after WEIGHT.
BlockSums: TypeAlias = tuple[float, float, float, float, float, float, float]
NO_SUMS: BlockSums = (0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0)


@jitable
def move_shift(cell: Floats, variable: int, shift: float) -> None:
    """Rewrite a cell's sums as if a variable's values had been taken about a different shift."""
    step = cell[variable + SHIFT] - shift
    moved = step * cell[WEIGHT]
    add(cell, PRODUCTS, step * cell[U + V - variable + SUM])
    add(cell, variable + SQUARES, step * (2 * cell[variable + SUM] + moved))
    add(cell, variable + SUM, moved)
    cell[variable + SHIFT] = shift


@jitable
def _recentre(cell: Floats, variable: int, weight: float, total: float, squares: float) -> bool:
    """Move a variable's shift to its mean if a new block's sums would leave it too far from there.

    Return whether it moved, in which case the block must be summed again.
    """
    total += cell[variable + SUM]
    squares = abs(squares + cell[variable + SQUARES])
    offset = total / (weight + cell[WEIGHT])
    # Only weights of mixed sign can pass the upper bound, and no shift helps them.
    if 0.75 * squares < abs(total * offset) < 1.25 * squares:
        move_shift(cell, variable, cell[variable + SHIFT] + offset)
        return True
    return False


@jitable
def recentre_both(cell: Floats, weight: float, sums: BlockSums) -> bool:
    """Move the shifts of u and v to their means where needed, and return whether either moved."""
    _, _, _, sum_u, sum_uu, sum_v, sum_vv = sums
    return _recentre(cell, U, weight, sum_u, sum_uu) | _recentre(cell, V, weight, sum_v, sum_vv)


@jitable
def add_row(
    sums: BlockSums, u: float, v: float, shifts: tuple[float, float], w: float
) -> BlockSums:
    """Return a block's running sums after adding one row, with values u and v and weight w."""
    products, absolute, squared, sum_u, sum_uu, sum_v, sum_vv = sums
    du, dv = u - shifts[0], v - shifts[1]
    return (
        accumulate_product(products, w * du, dv),
        accumulate(absolute, w * abs(v)),
        accumulate_product(squared, w * v, v),
        accumulate(sum_u, w * du),
        accumulate_product(sum_uu, w * du, du),
        accumulate(sum_v, w * dv),
        accumulate_product(sum_vv, w * dv, dv),
    )


@jitable
def add_block(cell: Floats, weight: float, sums: BlockSums) -> None:
    """Add a block's weight and sums to the compensated sums of a cell, and mark it as started."""
    if cell[STARTED]:
        add(cell, WEIGHT, weight)
        for k in range(len(sums)):
            add(cell, _SUM_FIELDS[k + 1], sums[k])
    else:
        cell[STARTED], cell[WEIGHT] = 1, weight
        for k in range(len(sums)):
            cell[_SUM_FIELDS[k + 1]] = sums[k]


@jitable
def _pooled_shift(cell: Floats, other: Floats, variable: int) -> float:
    """Return the weighted mean of two cells' shifts, as a step from the heavier to keep digits."""
    heavy, light = cell[variable + SHIFT], other[variable + SHIFT]
    most, least = abs(cell[WEIGHT]), abs(other[WEIGHT])
    if most < least:
        heavy, light, most, least = light, heavy, least, most
    return float(heavy + (light - heavy) * (least / (most + least)) if least else heavy)


@merge_kernel
def merge_cells(cell: Floats, other: Floats) -> None:
    """Add the moments of another cell to `cell`, after moving both to common shifts."""
    if not cell[STARTED]:
        for field in range(len(cell)):
            cell[field] = other[field]
    elif other[STARTED]:
        for variable in (U, V):
            shift = _pooled_shift(cell, other, variable)
            move_shift(cell, variable, shift)
            move_shift(other, variable, shift)
        for field in _SUM_FIELDS:
            add_sum(cell, other, field)
