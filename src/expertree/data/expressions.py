"""Arithmetic on columns, held as plain data. A model file can name these operations and no other.

An expression is a number, ("column", position), or an operation's name followed by its operands.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from expertree.core.arrays import Array

type Expression = float | tuple[Any, ...]

FUNCTIONS: dict[str, Callable[..., Array]] = {
    **{name: getattr(np, name) for name in ("log", "log1p", "exp", "sqrt", "sin", "cos", "tanh")},
    **{name: getattr(np, name) for name in ("abs", "floor", "minimum", "maximum")},
    "log2": lambda x: np.log(x) / math.log(2),
    "log10": lambda x: np.log(x) / math.log(10),
}
"""What a formula may call."""


def _test(compare: Callable[..., Array]) -> Callable[..., Array]:
    return lambda a, b: np.where(np.isnan(a + b), np.nan, compare(a, b))


OPERATIONS = FUNCTIONS | {
    **{"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "**": np.power},
    **{"<": _test(np.less), "<=": _test(np.less_equal), "==": _test(np.equal)},
    "sum": lambda *terms: sum(terms),
    "if": lambda condition, x: np.where(condition > 0, x, np.nan),
}


def evaluate(expression: Expression, cells: Array) -> Array:
    """Its value (m,) for the cells (columns, m). A gap in a cell gives a gap."""
    if not isinstance(expression, tuple):
        return float(expression)
    name, *operands = expression
    if name == "column":
        return cells[operands[0]]
    return OPERATIONS[name](*(evaluate(operand, cells) for operand in operands))


def columns_in(expression: Expression) -> list[int]:
    """The positions that it reads, each once."""
    if not isinstance(expression, tuple):
        return []
    name, *operands = expression
    found = operands if name == "column" else [j for one in operands for j in columns_in(one)]
    return list(dict.fromkeys(found))
