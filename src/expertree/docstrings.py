"""Descriptions of the parameters that many docstrings share, each written once."""

import re
import textwrap

_SHARED = """
[X]
X : array-like, sparse matrix, data frame, dict, Parquet path, lazy frame or Dask collection
    The rows. Columns may hold numbers, text, booleans, dates and gaps, and a frame's are matched
    by name. A dict holds the cells of one row, or whole columns.
[y]
y : array-like of shape (n_rows,) or (n_rows, n_targets), or column name(s)
    The targets.
[sample_weight]
sample_weight : array-like of shape (n_rows,) or column name, default=None
    How much each row counts.
[groups]
groups : array-like of shape (n_rows,) or column name, default=None
    Labels of rows that belong together, such as one subject's. They share an expert in a linear
    model, and are held out together.
[known]
offset : array-like of shape (n_rows,) or column name, default=None
    Added to every expert's linear predictor.
exposure : array-like of shape (n_rows,) or column name, default=None
    The time or the number of units at risk, which multiplies the mean under a log link.
trials : array-like of shape (n_rows,) or column name, default=None
    The attempts of which y counts the successes, for the binomial family.
[censoring]
event : array-like of bool or column name, default=None
    0 where the row is censored on the right: its outcome lies somewhere above y.
below : array-like of bool or column name, default=None
    1 where it is censored on the left, as under a limit of detection.
upper : array-like or column name, default=None
    For censoring in an interval: the outcome lies between y and this. A gap or ∞ is no limit.
entry : array-like or column name, default=None
    For left truncation: the row is in the table only because its outcome exceeded this.
[more]
**censoring : array-like or column name
    Any of `event`, `below`, `upper` and `entry`, as in `fit`.
[extras]
**extras : array-like or column name
    `sample_weight`, `groups`, `offset`, `exposure` and `trials`, and the censoring, as in `fit`.
[classes]
classes : array-like, default=None
    All the classes, for a first call.
[family]
family : str or Family, default="auto"
    The experts' density: "normal", "student_t", "lognormal", "gamma", "poisson",
    "negative_binomial", "binomial", "beta", "weibull", "tweedie", a name such as "hurdle_gamma" or
    "zero_inflated_poisson", or an instance from `expertree.core.families`. "auto" respects the
    values that the target can take, and `family_` tells what it chose.
[class_family]
family : {"auto", "bernoulli", "categorical", "ordinal"} or Ordinal, default="auto"
    It follows from the number of classes, unless they are ordered. Labels that are not numbers
    then need `Ordinal(order=[...])`.
class_weight : dict or "balanced", default=None
    Each class's weight. "balanced" counts rows by their weights. Probabilities are then those of
    the weighted table.
[exposure_column]
exposure : str, default=None
    The column of X that holds each row's exposure. It is no feature, and it follows X through any
    search or cross-validation.
[features]
expert_features : list of str or int, default=None
    The columns that the experts see, by name or position. None is all, and [] an intercept alone.
gate_features : list of str or int, default=None
    The same for the gates.
[evidence]
weight_type : {"auto", "frequency", "relative"}, default="auto"
    Frequencies count rows. The unit of relative weights changes nothing, and standard errors allow
    for them. "auto" takes whole numbers as frequencies, and any others as relative.
drop_outliers : bool or "auto", default="auto"
    Whether `fit` leaves out, and names, the few rows with a value far beyond what the tail of its
    column makes plausible. "auto" does so, but for a linear model with `alpha=0`.
[time]
time : array-like of shape (n_rows,) or column name, default=None
    Says that the rows are in time, and that later ones are to be predicted. A column stays a
    feature. Past its last value, the trend is carried on and intervals widen.
[running]
max_time : float, default=None
    Seconds after which the fit ends with the best model so far.
checkpoint : str or path-like, default=None
    A file from which a killed fit resumes.
random_state : int, RandomState or Generator, default=None
    A seed gives the same model on any number of threads, `max_time` aside.
n_jobs : int, default=None
    The number of threads. None is all cores.
device : {"cpu", "gpu"}, default="cpu"
    Where JAX computes.
verbose : bool, default=None
    Whether to show a progress bar. None shows one once a fit at a terminal has proved long.
[value_function]
tree : "auto", int, tuple of int or Tree, default="auto"
    As for the estimators. "auto" is (8, 8), and for discrete states one expert, which is a table.
expert_layers : int or tuple of int, default=()
    The widths of each expert's hidden layers. () is linear.
activation : str, default="tanh"
    The activation of those layers.
bounds : (low, high), default=None
    The range of the states. Where it is absent or infinite, the range seen so far is used.
gate_step, hidden_step : float, default=2 and 10
    The weight in an update of the gates and of the hidden layers, where output layers have 1.
    `gate_step=0` freezes the gates.
discount : float, default=0.998
    γ.
random_state : int or Generator, default=None
    The seed.
[agent]
{value_function}
step_size : float or "auto", default="auto"
    The share of its error by which an update moves a state's value, from 0 to 1.
step_halving : float, None or "auto", default="auto"
    Episode k uses `step_size / (1 + k / step_halving)`. None keeps it constant.
trace_decay : float or "auto", default="auto"
    λ.
initial_value : float or "auto", default="auto"
    "auto" is 0. If their first nonzero reward is positive, Sarsa and Q then raise all values to
    what rewards at that rate would add up to, so that untried actions look good.
screen_inputs : bool, default=True
    Whether the tree sets aside inputs that bear on nothing, for as long as they seem not to.
verbose : bool, default=None
    Whether to show a progress bar. None shows one for a long run at a terminal.
[exploration]
exploration, exploration_decay : float, default=0.1 and 0.983
    Episode k acts at random with probability `exploration × exploration_decay ** k`.
[episodes]
env : gymnasium.Env
    With Box or Discrete observations, and Discrete actions.
episodes : int, default=500
    How many more episodes to learn from.
max_steps : int, default=100000
    Where an episode is cut short, if the environment has not ended it.
[path]
path : str or path-like
    The file to write. A failure leaves an older file whole.
[ax]
ax : matplotlib.axes.Axes, default=None
    Where to draw. By default, on a new figure.
[feature]
feature : str or int, default=None
    The column to plot along. By default, the leading one that has many values.
[output]
output : str or class label, default=None
    The target or the class to show.
"""


def shared(text: str) -> dict[str, str]:
    """The pieces of a text in which each follows a line with its [name]."""
    _, *pieces = re.split(r"(?m)^\[(\w+)\]\n", text)
    return dict(zip(pieces[::2], pieces[1::2], strict=True))


_PIECES = shared(_SHARED)


def documented[T](target: T, own: dict[str, str] | None = None) -> T:
    """Replace each line "{name}" of a docstring by the shared description of that name."""
    pieces = _PIECES | (own or {})

    def filled(text: str) -> str:
        def piece(match: re.Match[str]) -> str:
            return textwrap.indent(filled(pieces[match[2]]), match[1])

        return re.sub(r"(?m)^( *)\{(\w+)\}\n", piece, text)

    target.__doc__ = filled(target.__doc__ or "")
    return target
