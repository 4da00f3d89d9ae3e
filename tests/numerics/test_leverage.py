import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.linalg import block_diag

from ssdist.numerics.leverage import UnitLeverage


@given(st.integers(0, 1000), st.integers(1, 4))
def test_corrections_equal_the_jackknife_and_the_matrix_formula(seed, max_size):
    rng = np.random.default_rng(seed)
    unit = np.repeat(np.arange(15), rng.integers(1, max_size + 1, 15))
    n, y = len(unit), rng.normal(size=len(unit))
    X, weights = np.column_stack([np.ones(n), rng.lognormal(size=(n, 2))]), np.full(n, 1 / n)
    beta, leverage = np.linalg.lstsq(X, y)[0], UnitLeverage.from_design(X, weights, unit)

    scores = leverage.correct_scores(X * (y - X @ beta)[:, None], weights)
    changes = np.array([np.linalg.solve(X.T @ X, scores[unit == g].sum(axis=0)) for g in range(15)])
    refits = np.array([np.linalg.lstsq(X[unit != g], y[unit != g])[0] for g in range(15)])
    scale = np.sqrt((1 - leverage.values.mean()) * 14 / 15)
    assert_allclose(changes, scale * (beta - refits), atol=1e-9)

    annihilator = np.eye(n) - X @ np.linalg.pinv(X)
    loadings = block_diag(
        *(
            np.linalg.solve(annihilator[np.ix_(rows, rows)], np.linalg.pinv(X)[1, rows])
            for rows in (unit == g for g in range(15))
        )
    )
    covariance = loadings @ annihilator @ loadings.T
    eigenvalues = np.linalg.eigvalsh(covariance)
    expected_df = eigenvalues.sum() ** 2 / (eigenvalues @ eigenvalues)
    assert_allclose(leverage.compute_df(np.eye(3), weights)[1], expected_df)
