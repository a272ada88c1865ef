"""Subjects, all of whose rows share an expert: what their rows so far say about their next."""

from dataclasses import dataclass

import numpy as np

from expertree.core.arrays import log_softmax
from expertree.core.ensemble import Components
from expertree.engine.prediction import Compute
from expertree.engine.rows import Rows
from expertree.model import Model


@dataclass(frozen=True)
class Subjects:
    """Each subject's posterior over the experts, in the order of their sorted keys."""

    keys: np.ndarray
    first_rows: np.ndarray
    n_rows: np.ndarray
    log_posterior: np.ndarray  # (subjects, K)

    @staticmethod
    def of(model: Model, rows: Rows, compute: Compute) -> Subjects:
        assert rows.group is not None
        keys, first, codes, counts = np.unique(rows.group, True, True, True)
        log_prior, evidence = _evidence(model, rows, compute)
        sums = np.array([np.bincount(codes, own) for own in evidence])
        return Subjects(keys, first, counts, log_softmax(log_prior[:, first] + sums, axis=0).T)

    @property
    def probability(self) -> np.ndarray:
        return np.exp(self.log_posterior)

    def positions(self, keys: np.ndarray | None) -> np.ndarray:
        """Of the subjects with these keys, and −1 for a new one."""
        assert keys is not None
        nearest = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return np.where(self.keys[nearest] == keys, nearest, -1)

    def informed(self, mixture: Components, keys: np.ndarray | None) -> Components:
        """With each known subject's posterior in place of the gates' prior."""
        at = self.positions(keys)
        return mixture._replace(
            log_weight=np.where(at < 0, mixture.log_weight, self.log_posterior[at].T)
        )


def given_earlier_rows(model: Model, rows: Rows, compute: Compute) -> Components:
    """Each row's mixture, once the rows above it that are of the same subject have been seen."""
    assert rows.group is not None
    order = np.argsort(rows.group, kind="stable")
    log_prior, evidence = _evidence(model, rows, compute)
    before = evidence[:, order].cumsum(axis=1) - evidence[:, order]
    before -= before[:, np.searchsorted(rows.group[order], rows.group[order])]
    log_weight = log_softmax(log_prior + before[:, np.argsort(order)], axis=0)
    return model.mixtures(rows, compute)._replace(log_weight=log_weight)


def _evidence(model: Model, rows: Rows, compute: Compute) -> tuple[np.ndarray, np.ndarray]:
    """log π and log p (K, m). A row that no expert can produce says nothing."""
    log_prior, z, s, known = model.representative.mixtures(rows, compute)
    with np.errstate(all="ignore"):
        log_density = model.family.given(known).log_density(z, s, rows.Y.T)
        return log_prior, np.nan_to_num(log_density - log_density.max(axis=0)).clip(-1e4)
