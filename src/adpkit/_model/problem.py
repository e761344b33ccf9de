"""What the controller is to achieve."""

from functools import cached_property
from typing import Any

import casadi as ca
import numpy as np

from adpkit._arrays import Array, as_array, as_points, as_positive, as_vector
from adpkit._errors import InputError
from adpkit._model import sampling, weights
from adpkit._model.plant import MAX_STATES
from adpkit._model.reference import Reference

_SETTINGS = ("region", "reference", "setpoint", "input_limits", "discount", "dt", "starts", "targets", "integral")


class Problem:
    """Minimise the integral of ``q(e) + mu' R mu``, where ``e = x - xd`` and ``mu = u - ud``.

    ``ud`` is the steady input, which keeps the plant on the target ``xd``.

    Parameters
    ----------
    Q : array, shape (n,) or (n, n), or callable
        ``q(e) = e' Q e``, or the function ``q`` itself.
    R : float, array of shape (m,) or (m, m), or callable
        The input's weight, or a function ``R(x)``.
    region : array, shape (n, 2)
        A ``(low, high)`` for each error: where the controller must work.
    reference : Reference, optional
        A trajectory to follow.
    setpoint : array of shape (n,), or dict, optional
        A state to hold; by default the origin. States that a dict of names leaves out, or that
        are None in a list, are solved for.
    input_limits : array, shape (m, 2), optional
        Hard limits on the whole input. Either end may be infinite, or None.
    discount : float
        Above zero, the cost is weighted by ``exp(-discount t)`` and ``mu`` is the whole input.
    dt : float, optional
        The controller's period. By default the log's, or one that is short beside the closed loop.
    starts : array, shape (k, n), optional
        The errors from which the loop must settle. By default, all of the region.
    targets : array, shape (n, 2), optional
        A box of the ``xd`` that will be asked for at run time.
    integral : bool, optional
        Whether the loop removes the offset that a constant load or a model error leaves.
        By default the route decides.
    error_tolerance, input_tolerance : array, shape (n,) and (m,), optional
        In place of ``Q`` and ``R``: how much of each error and each input is tolerable.

    Examples
    --------
    >>> Problem(error_tolerance=[0.5, 2], input_tolerance=3, region=[(-1, 1), (-4, 4)]).Q
    array([[4.  , 0.  ],
           [0.  , 0.25]])
    """

    def __init__(
        self,
        Q: Any = None,
        R: Any = None,
        region: Any = None,
        reference: Reference | None = None,
        setpoint: Any = None,
        input_limits: Any = None,
        discount: float = 0.0,
        dt: float | None = None,
        starts: Any = None,
        targets: Any = None,
        *,
        integral: bool | None = None,
        error_tolerance: Any = None,
        input_tolerance: Any = None,
    ) -> None:
        self.region = _region(region)
        self.n = len(self.region)
        self.scale: Array = np.abs(self.region).max(1)
        self.reference, self.setpoint = _reference(reference, setpoint, self.n), _setpoint(setpoint, self.n)
        self.input_limits = None if input_limits is None else _limits(input_limits)
        self.discount = as_positive(discount, "discount", or_zero=True)
        self.dt = None if dt is None else as_positive(dt, "dt")
        self.starts = None if starts is None else _starts(starts, self.n)
        self.targets = None if targets is None else _box(targets, "targets", rows=self.n, flat=True)
        if np.iterable(integral) or integral not in (None, True, False):
            raise InputError(f"integral must be True, False or None, not {integral!r}.")
        self.integral = integral
        errors = sampling.covering(self.region, 32)
        self.q = weights.state_cost(weights.from_tolerance(Q, error_tolerance, "Q", "error_tolerance"), errors)
        states = self.target[None] if self.is_partial else np.vstack([np.zeros(self.n), errors]) + self.target
        self.R = weights.input_weight(weights.from_tolerance(R, input_tolerance, "R", "input_tolerance"), states)
        self.typical_cost = float(self.q.graph(errors.T).full().mean())
        if not self.typical_cost > 0:
            raise InputError("Q is zero throughout the region; give at least one error a positive weight.")

    def replace(self, **changes: Any) -> "Problem":
        """A copy with other values for some arguments."""
        if unknown := set(changes) - {*_SETTINGS, "Q", "R", "error_tolerance", "input_tolerance"}:
            raise InputError(f"A Problem has no argument {min(unknown)!r}; see help(adpkit.Problem).")
        kept = {name: getattr(self, name) for name in _SETTINGS}
        kept["Q"] = self.q if changes.get("error_tolerance") is None else None
        kept["R"] = self.R if changes.get("input_tolerance") is None else None
        return Problem(**kept | changes)

    @cached_property
    def Q(self) -> Array:
        """The quadratic part of ``q`` at zero error, shape (n, n)."""
        return self.q.jacobian().jacobian().once(np.zeros(self.n)) / 2

    @property
    def is_partial(self) -> bool:
        """Whether the set-point is still given by name, or with states left to be solved for."""
        return isinstance(self.setpoint, dict)

    @property
    def is_fixed(self) -> bool:
        """Whether there is one constant target."""
        return self.reference is None and self.targets is None

    @property
    def target(self) -> Array:
        """``xd`` at time zero, shape (n,)."""
        if self.reference is not None:
            return self.reference.initial
        return self.setpoint if isinstance(self.setpoint, np.ndarray) else np.zeros(self.n)

    def target_rate(self, xd: ca.SX) -> ca.SX:
        return ca.SX(self.n, 1) if self.reference is None else self.reference.h(xd)

    def check_sizes(self, n: int, m: int) -> None:
        """Refuse a plant or a log with ``n`` states and ``m`` inputs if this problem is for another size."""
        if n != self.n:
            raise InputError(f"region has {self.n} rows, but there are {n} states; give one (low, high) for each.")
        if self.R.shape not in ((), (m,), (m, m)):
            raise InputError(f"R has shape {self.R.shape}, but the number of inputs is {m}.")
        if len(self.limits(m)) != m:
            raise InputError(f"input_limits has {len(self.limits(m))} rows, but the number of inputs is {m}.")

    def limits(self, m: int) -> Array:
        """Shape (m, 2), infinite where there is no limit."""
        return np.tile([-np.inf, np.inf], (m, 1)) if self.input_limits is None else self.input_limits

    def input_weight(self, x: Any, m: int) -> ca.SX:
        """``R(x)`` as an (m, m) expression, with no entries where it is always zero."""
        weight = self.R(ca.SX(x))
        return weight if len(self.R.shape) == 2 else ca.diag(weight * ca.SX.ones(m))

    def input_scale(self, m: int) -> Array:
        """How much of each input costs as much as a typical error in the region."""
        return np.sqrt(self.typical_cost / ca.evalf(self.input_weight(self.target, m)).full().diagonal())

    def sample_starts(self, count: int, seed: int = 0) -> Array:
        """The errors in ``starts``, or ``count`` that cover the region with its corners and faces."""
        return sampling.covering(self.region, count, seed) if self.starts is None else self.starts

    def sample_targets(self, count: int, seed: int = 0) -> Array:
        """``count`` rows of ``xd``: the first is ``target``, and the rest cover the reference and ``targets``."""
        rng = np.random.default_rng(seed)
        rows = self._path[(sampling.inside(np.array([[0, 1.0]]), count, seed)[:, 0] * len(self._path)).astype(int)]
        if self.targets is not None:
            boxed = count if self.reference is None else count // 2
            rows[:boxed] = sampling.covering(self.targets, boxed, seed)
        return np.vstack([self.target, rng.permutation(rows[:-1])])

    @cached_property
    def _path(self) -> Array:
        return self.target[None] if self.reference is None else self.reference.path(self.scale)

    def __repr__(self) -> str:
        goal = "a reference" if self.reference else "the origin" if self.setpoint is None else self.setpoint
        return f"Problem({self.n} states, target {goal}, region {self.region.tolist()})"


def check_problem(problem: Any) -> None:
    if not isinstance(problem, Problem):
        raise InputError(f"problem must be a Problem(Q=, R=, region=), not {type(problem).__name__}.")


def _box(value: Any, name: str, *, rows: int | None = None, infinite: bool = False, flat: bool = False) -> Array:
    box = np.atleast_2d(as_array(value, name, infinite=infinite)).copy()
    if box.ndim != 2 or box.shape[1] != 2 or rows not in (None, len(box)):
        raise InputError(f"{name} must be one (low, high) for each signal, shape ({rows or 'k'}, 2), not {box.shape}.")
    for i, (low, high) in enumerate(box):
        if low > high or (low == high and not flat):
            raise InputError(f"{name}[{i}] is ({low:g}, {high:g}), which is empty; low must be below high.")
    return box


def _limits(value: Any) -> Array:
    ends = np.array(value, object)
    if ends.shape[-1:] == (2,):
        value = np.where(ends == np.array(None), [-np.inf, np.inf], ends)
    return _box(value, "input_limits", infinite=True)


def _region(value: Any) -> Array:
    if value is None:
        raise InputError("Give region: one (low, high) for each state's error.")
    region = _box(value, "region")
    if len(region) > MAX_STATES:
        raise InputError(f"region has {len(region)} rows; the limit is {MAX_STATES} states.")
    for i, (low, high) in enumerate(region):
        if not low <= 0 <= high:
            raise InputError(
                f"region[{i}] is ({low:g}, {high:g}), which leaves out zero. The region is for the error "
                "x - xd: subtract the target from it, and give the target as setpoint=."
            )
    return region


def _reference(reference: Any, setpoint: Any, n: int) -> Reference | None:
    if reference is None:
        return None
    if setpoint is not None:
        raise InputError("Give reference or setpoint, not both.")
    if not isinstance(reference, Reference):
        raise InputError("reference must be a Reference(h, initial=...); a constant target is a setpoint.")
    if reference.n != n:
        raise InputError(f"reference has {reference.n} states, but region has {n} rows.")
    return reference


def _setpoint(value: Any, n: int) -> Any:
    is_named = hasattr(value, "items")  # A pandas Series goes by its labels too.
    if is_named or (np.iterable(value) and any(entry is None for entry in value)):
        if not is_named and len(value) != n:
            raise InputError(f"setpoint must have {n} entries, one for each state, not {len(value)}.")
        given = ((key, entry) for key, entry in (value.items() if is_named else enumerate(value)) if entry is not None)
        return {key: float(as_vector(entry, f"setpoint[{key!r}]", 1)[0]) for key, entry in given}
    return None if value is None else as_vector(value, "setpoint", n).copy()


def _starts(value: Any, n: int) -> Array:
    starts = as_points(value, "starts", n).reshape(-1, n)
    if not starts.any():
        raise InputError("starts holds no error to settle from; give at least one row that is not zero.")
    return starts[starts.any(1)]
