"""Least squares on overlapping windows, whose errors are correlated."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import dtrsm
from scipy.linalg.lapack import dpotrf, dpotrs, dtbtrs, dtrtri

from adpkit._arrays import Array
from adpkit._threads import shared_out

FOLDS = 8
JITTERS = np.geomspace(1e-13, 1, 14)  # The least that keeps exactly dependent terms solvable is added.
COLOURS = (-0.9, -0.75, -0.55, -0.3, 0.0, 0.3, 0.6)
COLOUR_WINDOWS = 3000
TINY = 1e-150
# However long the log, errors that are not sensor noise count as this many independent ones.
SYSTEMATIC_WINDOWS = 100
RESOLUTION = 2e-5  # No rate is taken to be known to a smaller share than this.
_BLOCK = 16
_MOST_ON_PRINCIPAL_AXES = 150


def whiten(values: Array, colour: float) -> Array:
    """Filter along the windows so that errors of this ``colour`` become independent.

    Sensor noise enters neighbouring windows with opposite signs (negative colour), so summing cancels it.
    Disturbances and missing terms persist (positive colour), so differencing does.
    """
    if colour >= 0 or not values.size:  # LAPACK must not be given an empty table.
        white = np.empty_like(values)
        white[:1] = values[:1] * np.sqrt(1 - colour**2)
        np.multiply(values[:-1], -colour, out=white[1:])
        white[1:] += values[1:]
        return white
    recursion, count = _Recursion.of(colour, len(values)), len(values)
    columns = values.reshape(count, -1).T
    blocks = np.zeros((len(columns), len(recursion.bands.T), _BLOCK))
    np.multiply(columns, recursion.before, out=blocks.reshape(len(columns), -1)[:, :count])
    # Only the blocks' ends are found one after another. Within a block the recursion is a product.
    ends = dtbtrs(recursion.bands, (blocks @ recursion.powers[:, -1]).T, uplo="L", diag="U")[0]
    blocks[:, 1:, 0] -= colour * ends[:-1].T
    summed = (blocks.reshape(-1, _BLOCK) @ recursion.powers).reshape(len(columns), -1)[:, :count]
    summed *= recursion.after
    return summed.T.reshape(values.shape)


class _Recursion(NamedTuple):
    """``z[k] = before[k] x[k] - colour z[k - 1]``. Times ``after``, that undoes a moving average exactly."""

    before: Array
    after: Array
    powers: Array
    bands: Array

    @staticmethod
    @lru_cache(maxsize=64)
    def of(colour: float, count: int) -> "_Recursion":
        growth, steps = 1 - colour ** (2.0 * np.arange(1, count + 2)), np.arange(_BLOCK)
        powers = np.triu((-colour) ** np.abs(steps - steps[:, None]))
        bands = np.full((2, -(-count // _BLOCK)), -((-colour) ** _BLOCK), order="F")
        return _Recursion(growth[:-1], (growth[:-1] * growth[1:]) ** -0.5, powers, bands)


def colours_of(table: Array, rates: Array) -> list[float]:
    """The colour of each rate's errors, by restricted maximum likelihood on the middle of the log."""
    size = table.shape[1]
    margin = max(0, (len(table) - COLOUR_WINDOWS - 2 * size) // 2)
    both = np.asfortranarray(np.hstack([table, rates])[margin : len(table) - margin])
    both /= np.linalg.norm(both, axis=0) + TINY

    def misfit(colour: float) -> Array:
        white = whiten(both, colour)
        root = np.linalg.cholesky(white.T @ white + 1e-11 * np.eye(both.shape[1]))
        volume = 2 * np.log(root.diagonal()[:size]).sum() - np.log(1 - colour**2)
        return (len(both) - size) * np.log(np.sum(root[size:, size:] ** 2, axis=1)) + volume

    # Downhill from a colour of either sign, until each rate's best has both its neighbours tried.
    misfits, tried, wanted = np.full((len(COLOURS), rates.shape[1]), np.inf), set[int](), {1, len(COLOURS) - 2}
    while wanted:
        misfits[[*wanted]] = list(shared_out(misfit, [COLOURS[k] for k in wanted], both.size * both.shape[1] / 2))
        tried |= wanted
        best = misfits.argmin(axis=0).tolist()
        wanted = {k + side for k in best for side in (-1, 1) if 0 <= k + side < len(COLOURS)} - tried
    return [COLOURS[k] for k in best]


@dataclass(frozen=True)
class Judge:
    """Weighs changes in the loss of one equation."""

    windows: int
    noise: float  # The loss that the sensors' noise alone would leave.
    floor: float  # The loss that the quadrature leaves.

    def gain(self, before: float, after: float | Array, unknowns: int = 0) -> Array:
        """Twice the log likelihood ratio of a change that takes the loss from ``before`` to ``after``."""
        before, after = before + self.floor, np.maximum(after, 0) + self.floor
        systematic = np.maximum(0, 1 - 1.5 * self.noise / np.minimum(before, after))
        count = 1 / (1 / max(self.windows - unknowns, 1) + systematic / SYSTEMATIC_WINDOWS)
        return count * np.log(before / after)


class Normal:
    """Normal equations with the matrix ``gram + diag(ridge)``, factorised whatever the units of the terms."""

    def __init__(self, gram: Array, ridge: Array | float = 0.0) -> None:
        powers = gram.diagonal() + ridge
        sizes = np.where(powers > 0, powers, 1.0)
        for jitter in JITTERS:
            matrix = np.array(gram.T if gram.flags.c_contiguous else gram, order="F")
            matrix.T.flat[:: len(gram) + 1] = powers + jitter * sizes
            self._root, failed = dpotrf(matrix, lower=True, overwrite_a=True)
            if not failed:
                break

    def solve(self, right: Array) -> Array:
        return dpotrs(self._root, right, lower=True)[0] if right.size else right

    def shadows(self, products: Array) -> Array:
        """Other columns in orthonormal coordinates of these, from their ``products`` with these."""
        return dtrsm(1.0, self._root, products, lower=True) if products.size else products

    @cached_property
    def inverse_root(self) -> Array:
        return (dtrtri(self._root, lower=True)[0] if len(self._root) else self._root).T

    @cached_property
    def frame(self) -> tuple[Array, Array, Array]:
        """Coefficients times the first are uncorrelated. The second takes them back, and the third turns them last.

        On the correlations' principal axes, the terms' order plays no part. For very many terms those cost too much.
        """
        if len(self._root) > _MOST_ON_PRINCIPAL_AXES:
            return self._root, self.inverse_root, np.eye(len(self._root))
        scale = np.sqrt(self.variances())[:, None]
        values, vectors = np.linalg.eigh((self.inverse_root / scale) @ (self.inverse_root / scale).T)
        roots = np.sqrt(np.maximum(values, JITTERS[0]))
        return vectors / scale / roots, scale * vectors * roots, vectors.T

    def variances(self, columns: Sequence[int] | None = None) -> Array:
        """The diagonal of the inverse, or a few of its entries."""
        roots = self.inverse_root.T if columns is None else self.shadows(np.eye(len(self._root))[:, columns])
        return np.einsum("ij,ij->j", roots, roots)


class Products:
    """A table with the products of its columns, which every fit to it shares."""

    def __init__(self, table: Array, gram: Array | None = None) -> None:
        self.table, self.gram = table, table.T @ table if gram is None else gram

    def normal(self, ridge: Array) -> Normal:
        return Normal(self.gram, ridge) if ridge.any() else self._normal

    def normals_without_each_fold(self, ridge: Array) -> Iterable[Normal]:
        return (Normal(gram, ridge) for gram in self._without_each_fold) if ridge.any() else self._fold_normals

    @cached_property
    def _normal(self) -> Normal:
        return Normal(self.gram)

    @cached_property
    def _fold_normals(self) -> list[Normal]:
        return list(map(Normal, self._without_each_fold))

    @cached_property
    def _without_each_fold(self) -> list[Array]:
        grams = [part.T @ part for part in np.array_split(self.table, FOLDS)]
        # Each stretch's own part is never subtracted: a term that only it holds would be left as rounding.
        before, after = (list(accumulate(part[:-1], initial=np.zeros_like(part[0]))) for part in (grams, grams[::-1]))
        return [a + b for a, b in zip(before, after[::-1], strict=True)]


@dataclass(frozen=True)
class Fit:
    """A least-squares fit, under a zero-mean prior whose precision over the error variance is ``ridge``."""

    products: Products
    rate: Array
    ridge: Array
    normal: Normal
    coefficients: Array
    residual: Array

    @classmethod
    def of(cls, columns: Array | Products, rate: Array, ridge: Array | None = None) -> "Fit":
        products = columns if isinstance(columns, Products) else Products(columns)
        return cls.each(products, rate[:, None], [ridge])[0]

    @classmethod
    def each(cls, products: Products, rates: Array, ridges: Sequence[Array | None]) -> list["Fit"]:
        """A fit to each column of ``rates``. Together they read the table far less often than apart."""
        table, rates = products.table, np.ascontiguousarray(rates.T)
        priors = np.array([np.zeros(len(products.gram)) if ridge is None else ridge for ridge in ridges])
        normals, coefficients, residuals = list(map(products.normal, priors)), np.zeros(priors.shape), rates
        for _ in range(2):  # One refinement recovers the digits that the normal equations lose.
            coefficients += list(map(Normal.solve, normals, residuals @ table - priors * coefficients))
            residuals = rates - coefficients @ table.T
        return list(map(partial(cls, products), rates, priors, normals, coefficients, residuals))

    @property
    def table(self) -> Array:
        return self.products.table

    @property
    def loss(self) -> float:
        return float(self.residual @ self.residual + self.ridge @ self.coefficients**2)

    @property
    def variance(self) -> float:
        return self.loss / max(len(self.rate) - int(np.count_nonzero(self.ridge == 0)), 1)

    @property
    def least_variance(self) -> float:
        """The variance, or what the quadrature leaves on the cleanest log."""
        return self.variance + RESOLUTION**2 * float(np.mean(self.rate**2)) + TINY

    @cached_property
    def refits(self) -> Array:
        """The coefficients without each of `FOLDS` stretches in turn, ``(FOLDS, terms)``."""
        tables, residuals = np.array_split(self.table, FOLDS), np.array_split(self.residual, FOLDS)
        parts = zip(self.products.normals_without_each_fold(self.ridge), tables, residuals, strict=True)
        return self.coefficients - [normal.solve(table.T @ left) for normal, table, left in parts]

    def held_out(self, table: Array | None = None) -> Array:
        """Each stretch of ``table``, by default the fit's own, as predicted by a fit to the others."""
        stretches = np.array_split(self.table if table is None else table, FOLDS)
        return np.concatenate([part @ refit for part, refit in zip(stretches, self.refits, strict=True)])

    @property
    def held_out_loss(self) -> float:
        return float(np.sum((self.rate - self.held_out()) ** 2))

    def doubt(self) -> Array:
        """A square root of the coefficients' covariance: in each direction the larger of two estimates.

        The textbook one trusts the errors to be independent. The jackknife's does not, but has few samples.
        """
        deviation, refits, terms = np.sqrt(self.least_variance), self.refits, len(self.coefficients)
        into, back, turn = self.normal.frame
        scatter = (refits - refits.mean(axis=0)) @ into / deviation
        # Few samples scatter along some direction by chance; only the excess over that is believed.
        chance = (1 + np.sqrt(terms / FOLDS)) ** 2
        _, sizes, axes = np.linalg.svd(scatter, full_matrices=False)
        excess = sizes**2 * (FOLDS - 1) / FOLDS
        floor = max(1.0, np.median(np.sum(scatter**2, axis=0)) * (FOLDS - 1) / FOLDS) if terms else 1.0
        widening = np.sqrt(np.maximum(excess / np.sqrt(chance), floor)) - np.sqrt(floor)
        return deviation * (np.sqrt(floor) * back + back @ axes.T * widening @ axes) @ turn
