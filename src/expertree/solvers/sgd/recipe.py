"""The default neural model: its settings for a table of a given size, and its starting point."""

import math
from dataclasses import dataclass

import numpy as np

from expertree.core.arrays import map_arrays
from expertree.core.families import CensoredNormal, Family, Gamma, Hurdle, Normal
from expertree.core.initialize import random_embedding, random_params, shift_scores
from expertree.core.mixture import Architecture, Bounds, Params
from expertree.core.objectives import Objective
from expertree.data import support
from expertree.data.profile import Profile
from expertree.engine.rows import Rows
from expertree.solvers.bounds import no_bounds
from expertree.solvers.sgd import optimizers
from expertree.solvers.sgd.minibatch import Batches, Trainer, dropout_noise
from expertree.solvers.sgd.optimizers import Optimizer, Settings
from expertree.solvers.sgd.steps import Method, State

FEW_ROWS = 2_000
"""Below this, held-out rows are too few for a pilot run to tell what the table needs."""

SMOOTH, VARIED = (0.1, 0.3, 0.05, 0.2), (0.03, 0.1, 0.3, 1.0)
"""Cycles per standard deviation at which members' embeddings start, on many rows and on few."""

MAX_EMBEDDED = 256
"""With more numeric columns than this, their waves would cost more than the experts."""

LONG_TAIL = 0.12
"""A tail is long if the top 2% of the amounts hold this share. An exponential's hold 0.1."""

AVERAGE_SPAN = 0.1
"""The share of the steps so far whose weights are averaged, which evens out their noise."""

MAX_SPARSITY = 0.35
"""A stronger penalty on the inputs' scales would shut out some that matter."""

OPTIMIZERS = {"auto": optimizers.shampoo, "adam": optimizers.adam, "sgd": optimizers.sgd}


@dataclass(frozen=True)
class Recipe:
    """Everything that says how each member is built and trained."""

    model: Architecture
    objective: Objective
    expert_layers: tuple[int, ...]
    gate_layers: tuple[int, ...]
    n_embedded: int | None  # None is no embedding, and 0 only a scale for each input.
    n_codes: int  # The last inputs, which are positions in a table of `n_labels` vectors.
    n_labels: int
    bounds: Bounds | None
    optimizer: str
    learning_rate: float
    batch_size: int
    dropout: float
    max_steps: int
    has_few_rows: bool
    n_members: int
    weight_decay: float = 0.15
    input_sparsity: float = 0.0
    tuned_optimizer: Optimizer | None = None  # In place of the usual one for "auto".
    detail: tuple[float, ...] = ()  # For each embedded input, its highest frequency, or 0.

    @property
    def is_tuned(self) -> bool:
        return self.optimizer == "auto"

    def trainer(
        self,
        model: Architecture,
        start: Params | State,
        rows: Rows,
        index: np.ndarray,
        rng: np.random.Generator,
        device: str,
    ) -> Trainer:
        """A tree, ready to train on the rows at `index`."""
        optimizer = (self.is_tuned and self.tuned_optimizer) or OPTIMIZERS[self.optimizer]
        method = Method(
            model,
            self.objective,
            optimizer,
            averaged=self.is_tuned,
            draws_back=True,
        )
        settings = Settings()
        if self.is_tuned:
            settings = Settings(
                beta_2=0.95,
                weight_decay=self.weight_decay,
                average_span=AVERAGE_SPAN,
                input_sparsity=self.input_sparsity,
            )
        batches = Batches(index, self.batch_size, rng, seamless=self.is_tuned)
        params = start.params if isinstance(start, State) else start
        noise = dropout_noise(self.dropout, params, batches.size, rng)
        return Trainer(method, start, settings, rows, batches, device, noise)

    def start(self, rows: Rows, index: np.ndarray, member: int, rng: np.random.Generator) -> Params:
        """Random parameters whose experts are spread over the targets of the given rows."""
        model, embedding, n_inputs = self.model, None, rows.X.shape[1]
        if self.n_embedded is not None:
            frequency = (VARIED if self.has_few_rows else SMOOTH)[member % 4]
            n = n_inputs - self.n_codes
            embedding = random_embedding(
                n, self.n_embedded, frequency, rng, detail=self.detail, n_labels=self.n_labels
            )
            # Nothing trains the weights of a constant input, so a new value must not reach them.
            X = rows.take(slice(2**24 // n_inputs), np.float32).X
            embedding.scale[~X[:, :n].any(axis=0)] = 0
        params = random_params(
            model, n_inputs, self.expert_layers, self.gate_layers, rng, embedding
        )
        z, s = model.family.start(rows.Y[index].T)
        if rows.offset is not None:
            z = z - rows.offset[index].mean()
        K, q = model.tree.n_leaves, len(z)
        width = np.exp(s[:q]) if model.family.standardized else 0.5
        places = rng.permuted(np.tile(np.linspace(-1, 1, K + 2)[1:-1], (q, 1)), axis=1).T
        params = shift_scores(model, params, (z + width * places)[:, :, None], s[:, None])
        params = params._replace(bounds=self.bounds)
        return map_arrays(lambda array: array.astype(np.float32), params)


def default_family(profile: Profile, may_change_link: bool) -> Family:
    """Normal experts within the target's bounds, or gamma experts for a long-tailed amount.

    Log-normal experts fit as well, but their mean explodes wherever one of them is too wide.
    """
    y, (least, _, low, high, has_masses) = profile.counted_targets[:, 0], profile.support
    if may_change_link and least >= 0 and high is None and (least == 0 or not has_masses):
        amounts = np.sort(y[y > 0])
        if len(amounts) >= 50 and amounts[-max(2, len(amounts) // 50) :].sum() > (
            LONG_TAIL * amounts.sum()
        ):
            return Gamma() if least else Hurdle(base=Gamma())
    if low is None and high is None:
        return Normal()
    return CensoredNormal(1, low, high, support.resolution(y))


def dispersion_bounds(family: Family, Y: np.ndarray, is_whole: bool) -> Bounds | None:
    """No density exceeds 1 / (the resolution of y), and no expert is much wider than all of y.

    The start of a stream, which is not `is_whole`, does not show the resolution.
    """
    if not family.n_dispersion:
        return None
    steps = np.array([support.resolution(column) * is_whole for column in Y.T])
    least, overall = steps / math.sqrt(2 * math.pi), family.start(Y.T)[1][: len(steps)]
    if family.standardized:
        least = np.maximum(least, 1e-5 * np.exp(overall))
        most = np.log(np.maximum(np.ptp(Y, axis=0), 4 * np.exp(overall)))
    else:  # The spread is relative to y.
        least = np.maximum(
            0 if family.discrete else least / np.nanmedian(np.where(Y > 0, Y, np.nan), axis=0), 1e-3
        )
        most = np.maximum(overall, 0) + 1
    floor, cap, _ = no_bounds(family)
    floor[: len(steps), 0], cap[: len(steps), 0] = np.log(least), most
    return Bounds(floor, cap)


def default_rate(optimizer: str, family: Family, is_small_table: bool) -> float:
    """Large steps keep the fit of a few numbers smooth. Classes would turn certain too soon."""
    if optimizer == "adam":
        return 0.001
    return 0.015 if optimizer == "auto" and is_small_table and not family.has_classes else 0.01


def default_sparsity(family: Family, n_rows: int, n_inputs: int) -> float:
    """About as strong as the correlations that useless inputs have with the target by chance.

    Classes get half, as their evidence is more often spread over many weak inputs.
    """
    return min(MAX_SPARSITY, math.sqrt(n_inputs / n_rows)) / (2 if family.has_classes else 1)


def default_batch_size(n_rows: int) -> int:
    return 64 if n_rows < FEW_ROWS else 128 if n_rows < 8_000 else 256


def default_steps(n_rows: int, batch_size: int) -> int:
    """The most steps that early stopping may use: hundreds of epochs, down to 5 on huge tables."""
    epoch = n_rows / batch_size
    return math.ceil(max(min(3_000 + 60 * epoch, 20_000), 5 * epoch))
