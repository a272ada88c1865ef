"""The fits that a report needs in order to compare a model with a plain linear one."""

import warnings

import numpy as np
from sklearn.base import BaseEstimator, clone

from expertree.core.linear.layout import Layout
from expertree.core.tree import Tree
from expertree.data.dataset import Dataset
from expertree.data.splitting import hold_out
from expertree.explain.comparison import Comparison, compare
from expertree.explain.fitted import FittedModel
from expertree.model import Model
from expertree.solvers.em import fit as em
from expertree.solvers.em.data import BlockMaker
from expertree.specification import architecture, set_up

MOST_HELD_OUT = 5_000
"""More rows would take long to score, and seldom change the verdict."""


def comparison_of(estimator: BaseEstimator, dataset: Dataset, unseen: bool) -> Comparison:
    """Hold out some of the rows. Unless they are `unseen`, a copy is fitted to the others."""
    share = min(0.5 if unseen else 0.2, MOST_HELD_OUT / len(dataset))
    held_out = hold_out(dataset, estimator.model_.family.has_classes, share, seed=0)
    return comparison_on(estimator, dataset, held_out, refit=not unseen)


def comparison_on(
    estimator: BaseEstimator, dataset: Dataset, held_out: np.ndarray, refit: bool = False
) -> Comparison:
    """Against a linear model that is fitted to the rows that are not held out."""
    n_scored, n_fitted = held_out.sum(), (~held_out).sum()
    if min(n_scored, n_fitted) < 2:
        return Comparison("There are too few rows to compare it with a plain linear model.")
    how = (
        "after a copy of the model and a linear model were"
        if refit
        else "which the model has not seen. The linear model was"
    )
    method = f"Scores on {n_scored:,} held-out rows, {how} fitted to the other {n_fitted:,}."
    training = dataset.where(~held_out)
    try:
        # Warnings of these two fits would read as if they were about the user's model.
        with warnings.catch_warnings(action="ignore"):
            linear = _plain_linear(estimator, training)
            estimator = _refitted(estimator, training) if refit else estimator
        fitted = FittedModel(estimator._fitted, estimator._compute)
        return compare(fitted, linear, dataset.where(held_out), method)
    except ValueError as error:
        reason = f"It could not be compared with a plain linear model: {error}"
        warnings.warn(reason, stacklevel=4)
        return Comparison(reason)


def _plain_linear(estimator: BaseEstimator, dataset: Dataset) -> Model:
    """One linear expert of the estimator's family."""
    setup = set_up(
        dataset, estimator._specification(drops_outliers=estimator.drop_outliers is not False)
    )
    model = setup.model
    layout = Layout(
        architecture(model, Tree(), None, gate_features=[]), len(model.encoder.features)
    )
    options = em.Options(np.random.default_rng(0), inference=False)
    return em.fit(
        BlockMaker(model, layout, setup.weighting, estimator.n_jobs), setup.dataset, options
    ).model


def _refitted(estimator: BaseEstimator, dataset: Dataset) -> BaseEstimator:
    """A copy, without the arguments that belong to the first fit alone."""
    if hasattr(estimator, "coef_") and "groups" in estimator.model_.extras.keys() - dataset.extras:
        raise ValueError("The model was fitted with groups, so pass those too.")
    arguments = estimator.get_params()
    resets = {"checkpoint": None, "forgetting": 0.0}
    if np.iterable(arguments.get("cv")):
        resets["cv"] = None
    copy = clone(estimator).set_params(**{k: v for k, v in resets.items() if k in arguments})
    return copy.fit(dataset, None)
