"""Fitting a multi-layer perceptron, the tree with one leaf, by scikit-learn's conventions."""

import math
import warnings
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import train_test_split
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from expertree import arguments as check
from expertree.arguments import Auto, Path, Seed
from expertree.core import objectives
from expertree.core.activations import ACTIVATIONS
from expertree.core.arrays import map_arrays
from expertree.core.ensemble import Member
from expertree.core.families import Bernoulli, Categorical, Normal, Poisson, Response
from expertree.core.layers import Dense
from expertree.core.mixture import Architecture, Batch, Params
from expertree.core.tree import Tree
from expertree.data.dataset import Dataset, Partition
from expertree.data.extras import row_weights
from expertree.data.sources import is_partitioned
from expertree.data.tables import TableLike
from expertree.docstrings import documented
from expertree.engine.prediction import Compute, predict_mean
from expertree.engine.rows import Rows
from expertree.engine.xla import check_device
from expertree.estimators import persistence
from expertree.limits import check_limit
from expertree.solvers.sgd import optimizers
from expertree.solvers.sgd.lbfgs import minimize_loss
from expertree.solvers.sgd.minibatch import Batches, Trainer, dropout_noise, train
from expertree.solvers.sgd.plateau import Plateau
from expertree.solvers.sgd.steps import Method
from expertree.store.codecs import VALUE

LEAF = Tree()
OUTPUTS: dict[str, tuple[Any, objectives.Objective]] = {
    "identity": (Normal, objectives.squared_error),
    "exp": (Poisson, objectives.poisson_deviance),
    "logistic": (Bernoulli, objectives.likelihood),
    "softmax": (Categorical, objectives.likelihood),
}


@dataclass(repr=False, eq=False, kw_only=True)
class BaseMLP(BaseEstimator):
    """The weights live in `coefs_` and `intercepts_` alone, so that changes to them take effect."""

    solver: str = "adam"
    alpha: float = 0.0001
    batch_size: int | Auto = "auto"
    learning_rate: str = "constant"
    learning_rate_init: float = 0.001
    power_t: float = 0.5
    max_iter: int = 200
    shuffle: bool = True
    random_state: Seed = None
    tol: float = 1e-4
    verbose: bool | int = False
    warm_start: bool = False
    momentum: float = 0.9
    nesterovs_momentum: bool = True
    early_stopping: bool = False
    validation_fraction: float = 0.1
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-8
    n_iter_no_change: float = 10
    max_fun: int = 15000
    dropout: float = 0.0
    device: str = "cpu"
    progress_bar: bool | None = None

    # Each subclass has these among its positional arguments, in scikit-learn's order.
    hidden_layer_sizes: ClassVar[Any]
    activation: ClassVar[Any]

    def fit(self, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train from new random weights, or with `warm_start` from the present ones.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_features)
            Numbers without gaps.
        y : array-like of shape (n_rows,) or (n_rows, n_outputs)
            The targets.
        sample_weight : array-like of shape (n_rows,), default=None
            How much each row counts.

        Returns
        -------
        self
        """
        return self._fit(X, y, sample_weight, is_partial=False)

    @classmethod
    def from_sklearn(cls, fitted: BaseEstimator) -> Self:
        """Carry over a model from scikit-learn.

        Parameters
        ----------
        fitted : sklearn.neural_network.MLPClassifier or MLPRegressor
            A fitted model.

        Returns
        -------
        estimator
            The same model, with its arguments and attributes.
        """
        check_is_fitted(fitted)
        model = cls(**fitted.get_params())
        attributes = {name: value for name, value in vars(fitted).items() if name[0] != "_"}
        model.__dict__.update(deepcopy(attributes))
        return model

    @documented
    def save(self, path: Path) -> None:
        """Write the fitted model to a file, for `expertree.load`.

        Parameters
        ----------
        {path}
        """
        fitted = {name: getattr(self, name) for name in _FITTED if hasattr(self, name)}
        persistence.save(self, path, fit=VALUE.write(fitted))

    def export(self, path: Path) -> None:
        """Write the network as an ONNX graph, with one input for each column, under its name.

        It gives "prediction", and a classifier's "probabilities".

        Parameters
        ----------
        path : str or path-like
            The file to write. Columns without names are called x0, x1 and so on.
        """
        from expertree.export.writing import write_network

        check_is_fitted(self)
        names = getattr(self, "feature_names_in_", [f"x{j}" for j in range(self.n_features_in_)])
        write_network(
            self._member(self._params()), list(names), getattr(self, "classes_", None), path
        )

    def _training_problem(self, X: Any, y: Any) -> tuple[Member, objectives.Objective, Batch]:
        """The network, its loss and a batch, for `trace` and `check_gradients`."""
        rows = Rows(self._inputs(X), Response(self._encode(y))).take(slice(None))
        return self._member(self._params()), OUTPUTS[self.out_activation_][1], rows.batch()

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coefs_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _targets(
        self, y: np.ndarray, weight: Any, is_first: bool, is_partial: bool
    ) -> tuple[np.ndarray, Any, str]:
        """Y (rows, outputs), the rows' weights and the name of the output activation."""
        raise NotImplementedError

    def _encode(self, y: Any) -> np.ndarray:
        raise NotImplementedError

    def _validation_score(self, outputs: np.ndarray, rows: Rows) -> float:
        raise NotImplementedError

    def _has_partial_fit(self) -> bool:
        if self.solver == "lbfgs":
            raise AttributeError("partial_fit needs a stochastic solver: 'adam' or 'sgd'.")
        return True

    def _fit(self, X: Any, y: Any, sample_weight: Any, is_partial: bool) -> Self:
        self._check_arguments(is_partial)
        before = dict(vars(self))
        try:
            self._train(X, y, sample_weight, is_partial)
        except Exception:  # New classes or columns must not be left beside the old weights.
            self.__dict__ = before
            raise
        return self

    def _train(self, X: Any, y: Any, sample_weight: Any, is_partial: bool) -> None:
        is_first = not hasattr(self, "coefs_") or not (self.warm_start or is_partial)
        if is_first or not (self._is_ready(X) and _is_plain_target(y, len(X))):
            X, y = validate_data(
                self, X, y, reset=is_first, multi_output=True, accept_sparse="csr", dtype=FLOATS
            )
        Y, weight, output = self._targets(
            y, row_weights(sample_weight, X.shape[0]), is_first, is_partial
        )
        rows = Rows(X, Response(Y), weight)
        # Seeding takes longer than a small step, which has nothing to draw.
        draws = is_first or not is_partial or self.dropout or X.shape[0] > self._batch_size()
        random = check_random_state(self.random_state) if draws else None
        if is_first:
            self._initialize(rows, output, random)
        elif Y.shape[1] != self.coefs_[-1].shape[1]:
            raise ValueError(f"y has {Y.shape[1]} outputs, but the model has {self.n_outputs_}.")
        if self.solver == "lbfgs":
            self._fit_lbfgs(rows)
        else:
            self._fit_stochastic(rows, random, is_partial)

    def _initialize(self, rows: Rows, output: str, random: Any) -> None:
        """Glorot's uniform weights, drawn in scikit-learn's order so that a seed means the same."""
        hidden = check.widths("hidden_layer_sizes", self.hidden_layer_sizes)
        shapes = list(pairwise([rows.X.shape[1], *hidden, rows.Y.shape[1]]))
        check_limit("weights in one model", sum(map(math.prod, shapes)))
        self.coefs_, self.intercepts_ = [], []
        for shape in shapes:
            bound = math.sqrt((2 if self.activation == "logistic" else 6) / sum(shape))
            self.coefs_.append(random.uniform(-bound, bound, shape).astype(rows.X.dtype))
            self.intercepts_.append(random.uniform(-bound, bound, shape[1]).astype(rows.X.dtype))
        self.n_layers_, self.n_outputs_ = len(shapes) + 1, rows.Y.shape[1]
        self.out_activation_, self.n_iter_, self.t_ = output, 0, 0
        for name in ("loss_curve_", "best_loss_", "validation_scores_", "best_validation_score_"):
            self.__dict__.pop(name, None)
        self._no_improvement_count = 0
        self._paused: Any = None

    def _fit_lbfgs(self, rows: Rows) -> None:
        model, start, _ = self._member(self._params())
        options = {"maxiter": self.max_iter, "maxfun": self.max_fun, "gtol": self.tol}
        objective = OUTPUTS[self.out_activation_][1]
        params, result = minimize_loss(
            model, objective, start, rows, self.alpha, options, self.device
        )
        self._keep(params)
        self.n_iter_, self.loss_ = min(result.nit, self.max_iter), float(result.fun)
        if result.status:
            message = f"lbfgs failed to converge after {self.n_iter_} iterations: {result.message}"
            warnings.warn(message, ConvergenceWarning, stacklevel=5)

    def _fit_stochastic(self, rows: Rows, random: Any, is_partial: bool) -> None:
        index, score = np.arange(rows.n_rows), None
        if self.early_stopping:
            index, score = self._hold_out(rows, random)
        method, settings = self._method()
        params = self._params(rows.X.dtype)
        start, rate = params, self.learning_rate_init
        if (
            is_partial
            and (paused := getattr(self, "_paused", None))
            and paused[0] == (method, rows.X.dtype)
        ):
            start, rate = paused[1]._replace(params=params), paused[2]
        batches = Batches(index, self._batch_size(), random if self.shuffle else None)
        noise = None
        if self.dropout:
            noise = dropout_noise(self.dropout, params, batches.size, check.generator(random))
        at_once = (
            1 if is_partial and batches.per_epoch == 1 else 16 if batches.per_epoch <= 16 else 256
        )
        trainer = Trainer(method, start, settings, rows, batches, self.device, noise, at_once)

        best = getattr(self, "best_validation_score_" if score else "best_loss_", None)
        rule = Plateau(
            rate=rate,
            first_rate=self.learning_rate_init,
            schedule=self.learning_rate if self.solver == "sgd" else "constant",
            power=self.power_t,
            max_epochs=1 if is_partial else self.max_iter,
            tolerance=self.tol,
            patience=self.n_iter_no_change,
            n_rows=len(index),
            score=score,
            say=print if self.verbose else None,
            best=-math.inf if best is None else best if score else -best,
            best_params=params if score else None,
            stalled=getattr(self, "_no_improvement_count", 0),
            rows_seen=self.t_,
        )
        try:
            train([trainer], rule, 1, False if self.verbose or is_partial else self.progress_bar)
        finally:  # An interrupt keeps what was learned.
            self._keep(rule.best_params or trainer.params)
            self._paused = (method, rows.X.dtype), trainer.paused(), rule.rate
            self._record(rule)
        if not (is_partial or rule.has_converged):
            message = (
                f"Stochastic Optimizer: Maximum iterations ({self.max_iter}) reached and the "
                "optimization hasn't converged yet."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=5)

    def _method(self) -> tuple[Method, optimizers.Settings]:
        optimizer: optimizers.Optimizer = optimizers.adam
        if self.solver == "sgd":
            optimizer = optimizers.nesterov if self.nesterovs_momentum else optimizers.momentum
        objective = OUTPUTS[self.out_activation_][1]
        if objective is objectives.squared_error:
            objective = _loss_per_output
        beta_1 = self.beta_1 if self.solver == "adam" else self.momentum
        settings = optimizers.Settings(beta_1, self.beta_2, self.epsilon, self.alpha)
        return Method(self._architecture(), objective, optimizer, penalized=True), settings

    def _hold_out(self, rows: Rows, random: Any) -> tuple[np.ndarray, Any]:
        """The positions of the rows to train on, and the score of a network on the others."""
        is_binary = self.out_activation_ == "logistic" and rows.Y.shape[1] == 1
        index, others = train_test_split(
            np.arange(rows.n_rows),
            test_size=self.validation_fraction,
            random_state=random,
            stratify=rows.Y if is_binary else None,
        )
        if len(others) < 2:
            raise ValueError(
                "The validation set is too small. Raise validation_fraction or give more rows."
            )
        held_out = map_arrays(lambda part: part[others], rows)

        def score(params: Params) -> float:
            outputs = self._outputs(held_out.X, params)
            return (
                self._validation_score(outputs, held_out)
                if np.isfinite(outputs).all()
                else math.nan
            )

        return index, score

    def _record(self, rule: Plateau) -> None:
        self.n_iter_, self.t_ = len(rule.losses), rule.rows_seen
        self._no_improvement_count = rule.stalled
        self.__dict__.setdefault("loss_curve_", []).extend(rule.losses)
        self.loss_ = rule.losses[-1] if rule.losses else math.nan
        earlier = getattr(self, "validation_scores_", None) or []
        self.validation_scores_: Any = earlier + rule.scores if rule.score else None
        self.best_validation_score_ = rule.best if rule.score else None
        self.best_loss_ = None if rule.score else -rule.best

    def _keep(self, params: Params) -> None:
        if not all(np.isfinite(array).all() for layer in params.experts for array in layer):
            raise ValueError(
                "Solver produced non-finite parameter weights. The input data may contain large "
                "values and need to be preprocessed."
            )
        self.coefs_ = [W[0].T for W, _ in params.experts]
        self.intercepts_ = [b[0, :, 0] for _, b in params.experts]

    def _params(self, dtype: Any = None) -> Params:
        """Views of the weights as a stack of one network, for samples as columns."""
        layers = zip(self.coefs_, self.intercepts_, strict=True)
        return Params(
            tuple(
                [
                    Dense(np.asarray(W, dtype).T[None], np.asarray(b, dtype)[None, :, None])
                    for W, b in layers
                ]
            )
        )

    def _architecture(self) -> Architecture:
        q = len(self.intercepts_[-1])
        activation = "sigmoid" if self.activation == "logistic" else self.activation
        family = OUTPUTS[self.out_activation_][0](q)
        return Architecture(LEAF, family, activation, "fixed", (0.0,) * family.n_dispersion)

    def _member(self, params: Params) -> Member:
        return Member(self._architecture(), params)

    def _outputs(self, X: Any, params: Params | None = None) -> np.ndarray:
        """Ŷ (rows, outputs) of checked inputs."""
        params = params or self._params()
        dtype = np.result_type(X.dtype, params.experts[0].weight.dtype)
        compute = Compute(self.device, None, math.inf, dtype)
        member = self._member(map_arrays(lambda array: array.astype(dtype, copy=False), params))
        outputs = predict_mean((member,), Rows(X), compute)
        return outputs.T.astype(dtype, copy=False)

    def _each_row(self, X: TableLike, method: Callable[[Any, TableLike], np.ndarray]) -> np.ndarray:
        """`method` of X, which may come in partitions."""
        if issparse(X) or not is_partitioned(X):
            return method(self, X)
        check_is_fitted(self)

        def like() -> np.ndarray:
            with warnings.catch_warnings(action="ignore"):  # The row has no column names.
                return method(self, np.zeros((1, self.n_features_in_)))

        # Of a copy, so that a later fit cannot change what Dask has yet to compute.
        return Dataset.of(X).stacked(partial(_of_partition, method, deepcopy(self)), like)

    def _inputs(self, X: Any) -> Any:
        if not hasattr(self, "coefs_"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        if self._is_ready(X):
            return X
        return validate_data(self, X, reset=False, accept_sparse="csr", dtype=FLOATS)

    def _is_ready(self, X: Any) -> bool:
        """Whether X surely passes scikit-learn's checks, which take longer than a small batch."""
        is_plain = type(X) is np.ndarray and X.dtype in FLOATS and 0 < X.size < 10_000
        fits = is_plain and X.shape[1:] == (len(self.coefs_[0]),)
        return fits and not hasattr(self, "feature_names_in_") and bool(np.isfinite(X).all())

    def _batch_size(self) -> int:
        return check.unless_auto("batch_size", self.batch_size, check.whole) or 200

    def _check_arguments(self, is_partial: bool) -> None:
        if is_partial and self.early_stopping:
            raise ValueError("partial_fit does not support early_stopping=True.")
        check.one_of("activation", self.activation, ["logistic", *ACTIVATIONS])
        check.one_of("solver", self.solver, ["adam", "sgd", "lbfgs"])
        check.one_of("learning_rate", self.learning_rate, ["constant", "invscaling", "adaptive"])
        self._batch_size()
        for names, checked in _RANGES:
            for name in names:
                checked(name, getattr(self, name))
        if self.dropout and self.solver == "lbfgs":
            raise ValueError("dropout needs a stochastic solver: 'adam' or 'sgd'.")
        check_device(self.device)

    @classmethod
    def _from_file(cls, contents: dict[str, Any]) -> Self:
        self, fitted = cls(**VALUE.read(contents["parameters"])), VALUE.read(contents["fit"])
        self.__dict__.update({name: fitted[name] for name in _FITTED if name in fitted})
        self._keep(self._params())
        persistence.check_predicts(lambda: self._outputs(np.zeros((1, self.n_features_in_))))
        return self


_FITTED = (
    *("coefs_", "intercepts_", "classes_", "out_activation_", "n_layers_", "n_outputs_"),
    *("n_features_in_", "feature_names_in_", "n_iter_", "t_", "loss_", "best_loss_"),
    *("loss_curve_", "validation_scores_", "best_validation_score_"),
)
"""The attributes that the model file holds, under scikit-learn's names."""

FLOATS = (np.float64, np.float32)
_RANGES: list[tuple[list[str], Any]] = [
    (["max_iter", "max_fun"], check.whole),
    (["learning_rate_init", "epsilon"], check.positive),
    (["alpha", "power_t", "tol"], check.number),
    (["beta_1", "beta_2", "validation_fraction", "dropout"], partial(check.number, below=1)),
    (["momentum"], partial(check.number, below=math.nextafter(1, 2))),
    (["shuffle", "warm_start", "nesterovs_momentum", "early_stopping"], check.flag),
    (["n_iter_no_change"], lambda name, value: value == math.inf or check.whole(name, value)),
]


def _of_partition(
    method: Callable[[BaseMLP, TableLike], np.ndarray], model: BaseMLP, partition: Partition
) -> np.ndarray:
    return method(model, partition.native)


def _is_plain_target(y: Any, n_rows: int) -> bool:
    is_plain = type(y) is np.ndarray and y.shape == (n_rows,) and y.dtype.kind in "fiub"
    return is_plain and bool(np.isfinite(y).all())


def _loss_per_output(family: Any, values: Any, Y: Any, share: Any) -> Any:
    """scikit-learn steps along the sum over outputs, but reports and stops on their mean."""
    loss, signal = objectives.squared_error(family, values, Y, share)
    return loss / len(Y), signal
