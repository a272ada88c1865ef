"""Stand-ins for scikit-learn's MLPClassifier and MLPRegressor. docs/mlp.md compares them."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags, column_or_1d
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import unique_labels

from expertree import arguments as check
from expertree.data.tables import TableLike
from expertree.data.targets import ClassTarget
from expertree.docstrings import documented, shared
from expertree.engine.rows import Rows
from expertree.estimators.mlp_base import BaseMLP
from expertree.limits import check_limit

_DOCS = shared("""
[network]
hidden_layer_sizes : int or tuple of int, default=(100,)
    The width of each hidden layer.
activation : {"relu", "identity", "logistic", "tanh", "silu"}, default="relu"
    Or a name that was added to `expertree.core.activations.ACTIVATIONS`.
solver : {"adam", "sgd", "lbfgs"}, default="adam"
    The optimiser.
alpha : float, default=0.0001
    The strength of the L2 penalty.
batch_size : int or "auto", default="auto"
    The rows in a step. "auto" is 200.
learning_rate : {"constant", "invscaling", "adaptive"}, default="constant"
    The schedule of "sgd".
learning_rate_init : float, default=0.001
    The first learning rate.
power_t : float, default=0.5
    The exponent of "invscaling".
max_iter : int, default=200
    The most epochs, or iterations of "lbfgs".
shuffle : bool, default=True
    Whether each epoch takes the rows in a new order.
random_state : int or RandomState, default=None
    A seed gives the weights that it gives in scikit-learn, to rounding.
tol : float, default=1e-4
    The least gain in an epoch that counts as one.
verbose : bool, default=False
    Whether to print each epoch's loss.
warm_start : bool, default=False
    Whether `fit` goes on from the present weights.
momentum : float, default=0.9
    The momentum of "sgd".
nesterovs_momentum : bool, default=True
    Whether that momentum is Nesterov's.
early_stopping : bool, default=False
    Whether to stop by the score on held-out rows.
validation_fraction : float, default=0.1
    The share of rows to hold out for that.
beta_1, beta_2 : float, default=0.9 and 0.999
    The decay of Adam's first and second moments.
epsilon : float, default=1e-8
    Added to the root of the second moment.
n_iter_no_change : int, default=10
    The epochs without a gain after which training stops.
max_fun : int, default=15000
    The most evaluations of the loss by "lbfgs".
dropout : float, default=0
    The share of hidden units that each step drops.
device : {"cpu", "gpu"}, default="cpu"
    Where JAX computes.
progress_bar : bool, default=None
    None shows one once a fit at a terminal has proved long.
[numbers]
X : array-like, sparse matrix, Parquet path, lazy frame or Dask collection
    Numbers without gaps.
[batch]
X : array-like or sparse matrix of shape (n_rows, n_features)
    Numbers without gaps.
y : array-like of shape (n_rows,) or (n_rows, n_outputs)
    The targets.
sample_weight : array-like of shape (n_rows,), default=None
    How much each row counts.
""")
_documented = partial(documented, own=_DOCS)


@_documented
@dataclass(repr=False, eq=False)
class MLPClassifier(ClassifierMixin, BaseMLP):
    """A multi-layer perceptron for classes, or for several labels at once.

    It has the arguments and attributes of scikit-learn's, and a few more.

    Parameters
    ----------
    {network}
    class_weight : dict or "balanced", default=None
        Each class's weight.
    """

    hidden_layer_sizes: Any = (100,)  # type: ignore[misc]
    activation: str = "relu"  # type: ignore[misc]
    class_weight: Any = field(default=None, kw_only=True)

    @available_if(BaseMLP._has_partial_fit)
    @_documented
    def partial_fit(
        self,
        X: TableLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        classes: Any = None,
    ) -> Self:
        """Train for one epoch on these rows. The first call needs all the `classes`.

        Parameters
        ----------
        {batch}
        {classes}

        Returns
        -------
        self
        """
        if isinstance(self.class_weight, str):
            raise ValueError("partial_fit cannot count the classes: give class_weight as a dict.")
        if not hasattr(self, "classes_"):
            if classes is None:
                raise ValueError("classes must be passed on the first call to partial_fit.")
            self.classes_ = unique_labels(classes)
        elif classes is not None and set(classes) != set(self.classes_):
            raise ValueError(
                f"`classes={classes!r}` is not the same as on last call to partial_fit, "
                f"was: {self.classes_!r}"
            )
        return self._fit(X, y, sample_weight, is_partial=True)

    @_documented
    def predict(self, X: TableLike) -> np.ndarray:
        """The likeliest class of each row, or for several labels a 0 or 1 for each.

        Parameters
        ----------
        {numbers}

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_labels)
        """
        return self._each_row(X, MLPClassifier._labels)

    @_documented
    def predict_proba(self, X: TableLike) -> np.ndarray:
        """The probability of each class or label, in the order of `classes_`.

        Parameters
        ----------
        {numbers}

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
        """
        return self._each_row(X, MLPClassifier._probabilities)

    @_documented
    def predict_log_proba(self, X: TableLike) -> np.ndarray:
        """The log of `predict_proba`.

        Parameters
        ----------
        {numbers}

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
        """
        return np.log(self.predict_proba(X))

    def _labels(self, X: TableLike) -> np.ndarray:
        decided = self._decide(self._outputs(self._inputs(X)))
        return decided if decided.ndim == 2 else self.classes_.take(decided, mode="clip")

    def _probabilities(self, X: TableLike) -> np.ndarray:
        outputs = self._outputs(self._inputs(X))
        return np.hstack([1 - outputs, outputs]) if outputs.shape[1] == 1 else outputs

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _targets(
        self, y: Any, weight: Any, is_first: bool, is_partial: bool
    ) -> tuple[np.ndarray, Any, str]:
        y = y.toarray() if issparse(y) else y
        y = column_or_1d(y, warn=True) if y.ndim == 2 and y.shape[1] == 1 else y
        if not is_partial or (is_first and y.ndim == 2):
            found = unique_labels(y)
            if not is_first and set(found) != set(self.classes_):
                raise ValueError(
                    "warm_start can only be used where `y` has the same classes as in the "
                    f"previous call to fit. Previously got {self.classes_}, `y` has {found}"
                )
            check_limit("classes", len(found))
            self.classes_ = found
        if self.class_weight is not None:
            if y.ndim == 2:
                raise ValueError("class_weight needs one class for each row, not several labels.")
            target = ClassTarget(("y",), self.classes_)
            codes = target.codes(y)
            totals = np.bincount(codes, weight, len(self.classes_))
            by_class = target.class_weights(self.class_weight, totals)
            weight = by_class[codes] * (1 if weight is None else weight)
        is_softmax = y.ndim == 1 and len(self.classes_) > 2
        return self._encode(y), weight, "softmax" if is_softmax else "logistic"

    def _encode(self, y: Any) -> np.ndarray:
        if np.ndim(y) == 2 and np.shape(y)[1] > 1:
            return np.asarray(y) > 0
        return ClassTarget(("y",), self.classes_).indicators(y)

    def _decide(self, outputs: np.ndarray) -> np.ndarray:
        """Positions among the classes (rows,), or indicators of several labels (rows, labels)."""
        if self.out_activation_ == "softmax":
            return outputs.argmax(axis=1)
        return (outputs[:, 0] > 0.5 if outputs.shape[1] == 1 else outputs > 0.5).astype(int)

    def _validation_score(self, outputs: np.ndarray, rows: Rows) -> float:
        return accuracy_score(
            self._decide(rows.Y), self._decide(outputs), sample_weight=rows.weight
        )


@_documented
@dataclass(repr=False, eq=False)
class MLPRegressor(RegressorMixin, BaseMLP):
    """A multi-layer perceptron for one or several numeric targets.

    It has the arguments and attributes of scikit-learn's, and a few more.

    Parameters
    ----------
    loss : {"squared_error", "poisson"}, default="squared_error"
        With "poisson", the output is the exponential of the last layer.
    {network}
    """

    loss: str = "squared_error"
    hidden_layer_sizes: Any = (100,)  # type: ignore[misc]
    activation: str = "relu"  # type: ignore[misc]

    @available_if(BaseMLP._has_partial_fit)
    @_documented
    def partial_fit(
        self, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Train for one epoch on these rows.

        Parameters
        ----------
        {batch}

        Returns
        -------
        self
        """
        return self._fit(X, y, sample_weight, is_partial=True)

    @_documented
    def predict(self, X: TableLike) -> np.ndarray:
        """The network's output.

        Parameters
        ----------
        {numbers}

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_outputs)
        """
        return self._each_row(X, MLPRegressor._values)

    def _values(self, X: TableLike) -> np.ndarray:
        outputs = self._outputs(self._inputs(X))
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs

    def _targets(
        self, y: Any, weight: Any, is_first: bool, is_partial: bool
    ) -> tuple[np.ndarray, Any, str]:
        Y = self._encode(column_or_1d(y, warn=True) if y.ndim == 2 and y.shape[1] == 1 else y)
        is_poisson = check.one_of("loss", self.loss, ["squared_error", "poisson"]) == "poisson"
        if is_poisson and (Y < 0).any():
            raise ValueError("loss='poisson' needs targets that are not negative.")
        return Y, weight, "exp" if is_poisson else "identity"

    def _encode(self, y: Any) -> np.ndarray:
        return np.asarray(y, float).reshape(len(y), -1)

    def _validation_score(self, outputs: np.ndarray, rows: Rows) -> float:
        return float(r2_score(rows.Y, outputs, sample_weight=rows.weight))
