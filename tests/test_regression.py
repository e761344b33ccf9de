"""The short cuts of a fit, against the plain statement of each."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import solve_triangular, toeplitz
from scipy.signal import lfilter

from adpkit._identify.offer import Offer
from adpkit._identify.regression import COLOURS, Fit, Judge, Products, colours_of, whiten
from adpkit._identify.selection import Selector, _Moves

SEEDS = st.integers(0, 10_000)


@given(st.sampled_from([colour for colour in COLOURS if colour < 0]), st.integers(1, 300), st.sampled_from([(), (3,)]))
def test_whitening_undoes_a_moving_average_from_the_first_window(colour, count, columns):
    values = np.random.default_rng(count).normal(size=(count, *columns))
    covariance = toeplitz(np.r_[1 + colour**2, colour, np.zeros(count)][:count])
    assert whiten(values, colour) == pytest.approx(solve_triangular(np.linalg.cholesky(covariance), values, lower=True))


def test_each_colour_is_found_beside_the_others():
    rng = np.random.default_rng(0)
    table = rng.normal(size=(3000, 4))
    errors = [lfilter([1, min(colour, 0)], [1, -max(colour, 0)], rng.normal(size=3000)) for colour in COLOURS]
    rates = table @ rng.normal(size=(4, len(COLOURS))) + np.column_stack(errors)
    assert colours_of(table, rates) == list(COLOURS)
    assert [colours_of(table, rate[:, None])[0] for rate in rates.T] == list(COLOURS)


@given(SEEDS)
def test_fits_made_together_solve_their_own_problems_in_any_units(seed):
    rng = np.random.default_rng(seed)
    plain, rates, units = rng.normal(size=(40, 5)), rng.normal(size=(40, 3)), 10.0 ** rng.integers(-30, 30, 5)
    ridges = [np.zeros(5), rng.uniform(0, 9, 5), np.zeros(5)]
    fits = Fit.each(Products(plain * units), rates, [ridge * units**2 for ridge in ridges])
    for fit, rate, ridge in zip(fits, rates.T, ridges, strict=True):
        assert fit.coefficients * units == pytest.approx(
            np.linalg.solve(plain.T @ plain + np.diag(ridge), rate @ plain)
        )


@given(SEEDS)
def test_the_best_move_is_the_best_of_all_refits(seed):
    rng = np.random.default_rng(seed)
    table = rng.normal(size=(60, 9)) @ (np.eye(9) + 0.3 * rng.normal(size=(9, 9)))
    rate = table[:, :3] @ rng.normal(size=3) + 3 * rng.normal(size=60)
    prices, judge, columns = rng.uniform(0, 8, 9), Judge(60, 200.0, 1e-9), rng.permutation(9)[:4].tolist()
    selector = Selector(Offer(table), rate, prices, judge, base=1, keep=columns[:1])
    vars(selector)["largest"] = np.full(9, np.inf)

    def loss(chosen):
        return np.linalg.lstsq(table[:, chosen], rate)[1][0]

    def worth(chosen):
        return judge.gain(loss(columns), loss(chosen), len(columns)) + prices[columns].sum() - prices[chosen].sum()

    kept = [columns, *([k for k in columns if k != dropped] for dropped in columns[1:])]
    moves = [some + added for some in kept for added in [[], *([k] for k in range(9) if k not in columns)]]
    assert worth(_Moves(selector, columns).best() or columns) == pytest.approx(max(map(worth, moves)), abs=1e-5)


@pytest.mark.parametrize("terms", [5, 200])
def test_the_doubt_on_independent_errors_is_about_the_textbook_covariance(terms):
    rng = np.random.default_rng(0)
    table = rng.normal(size=(8000, terms)) @ (np.eye(terms) + rng.normal(size=(terms, terms)) / 20)
    doubt = Fit.of(table, 3 * rng.normal(size=8000)).doubt()
    ratios = np.linalg.eigvalsh(doubt.T @ table.T @ table @ doubt / 9)
    assert ratios.min() > 0.95 and np.median(ratios) < 1.5
