"""Full-batch training by L-BFGS."""

from functools import partial
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult, minimize

from expertree.core.arrays import flatten, map_arrays, unflatten
from expertree.core.mixture import Architecture, Params
from expertree.core.objectives import Objective, loss_and_gradient
from expertree.engine.rows import Rows
from expertree.engine.threads import row_blocks
from expertree.engine.xla import compiled, computing_on

BLOCK_CELLS = 2**18


def minimize_loss(
    model: Architecture,
    objective: Objective,
    start: Params,
    rows: Rows,
    l2: float,
    options: dict[str, Any],
    device: str = "cpu",
) -> tuple[Params, OptimizeResult]:
    """Minimise J over all rows, in float64. `options` are those of SciPy's L-BFGS-B."""
    widest = max(max(W.shape) for W, _ in start.experts)
    weight = np.ones(rows.n_rows) if rows.weight is None else rows.weight
    blocks = row_blocks(rows.n_rows, max(256, BLOCK_CELLS // widest))
    shares = [weight[block].sum() / weight.sum() for block in blocks]

    def on_device(*arguments: Any) -> Any:
        with computing_on(device, double=True):
            return map_arrays(np.asarray, compiled(loss_and_gradient, model, objective)(*arguments))

    evaluate = partial(loss_and_gradient, model, objective) if device == "cpu" else on_device

    def total(vector: np.ndarray) -> tuple[float, np.ndarray]:
        params, loss, gradient = unflatten(vector, start), 0.0, np.zeros_like(vector)
        for block, share in zip(blocks, shares, strict=True):
            part, slope = evaluate(params, rows.take(block).batch(), (), l2 * share)
            loss, gradient = loss + share * part, gradient + share * flatten(slope)
        return loss, gradient

    result = minimize(total, flatten(start), jac=True, method="L-BFGS-B", options=options)
    dtype = start.experts[0].weight.dtype
    return unflatten(result.x.astype(dtype), start), result
