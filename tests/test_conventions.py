"""scikit-learn's estimator checks, for the estimators that learn by backpropagation."""

import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from expertree import MLPClassifier, MLPRegressor, NeuralHMEClassifier, NeuralHMERegressor

# The checks fit many shapes, and each is compiled, so the models are as small as still pass.
TINY = {"tree": 2, "expert_layers": (), "gate_layers": (), "embedding": False, "n_members": 1}
QUICK = {"optimizer": "adam", "learning_rate": 0.1, "max_epochs": 60}
MINI_BATCHES = "a repeated row changes the batches and the held-out rows, and a weight does not"


def expected_failures(estimator):
    if isinstance(estimator, MLPClassifier | MLPRegressor):
        return {}
    return {
        f"check_sample_weight_equivalence_on_{kind}_data": MINI_BATCHES
        for kind in ("dense", "sparse")
    }


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks(
    [
        NeuralHMERegressor(**TINY, **QUICK),
        NeuralHMEClassifier(**TINY, **QUICK),
        MLPRegressor(hidden_layer_sizes=20, learning_rate_init=0.02, max_iter=40),
        MLPClassifier(hidden_layer_sizes=20, learning_rate_init=0.02, max_iter=40),
    ],
    expected_failed_checks=expected_failures,
)
def test_scikit_learns_estimator_checks(estimator, check):
    check(estimator)
