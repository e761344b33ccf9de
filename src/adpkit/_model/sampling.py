"""Points that cover a box, given as one ``(low, high)`` row for each coordinate."""

from typing import Any

import numpy as np

from adpkit._arrays import Array
from adpkit._errors import InputError


def check_seed(seed: Any) -> None:
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise InputError(f"seed must be a whole number of zero or more, not {seed!r}.")


def inside(box: Array, count: int, seed: int = 0) -> Array:
    """A Latin hypercube: each coordinate has one point in each of ``count`` equal slices."""
    rng = np.random.default_rng(seed)
    slices = rng.permuted(np.tile(np.arange(count), (len(box), 1)), axis=1).T
    return box[:, 0] + (slices + rng.random(slices.shape)) / count * (box[:, 1] - box[:, 0])


def corners(box: Array, most: int, seed: int = 0) -> Array:
    """Every corner, or ``most`` of them at random."""
    picks = np.random.default_rng(seed).choice(2 ** len(box), min(most, 2 ** len(box)), replace=False)
    return np.where(picks[:, None] >> np.arange(len(box)) & 1, box[:, 1], box[:, 0])


def covering(box: Array, count: int, seed: int = 0) -> Array:
    """Corners (up to half of ``count``), then points on the faces, then points inside."""
    outer = corners(box, count // 2, seed)
    rest = inside(box, count - len(outer), seed)
    centre, half = box.mean(1), (box[:, 1] - box[:, 0]) / 2
    faces = rest[: len(rest) // 2]
    reach = (np.abs(faces - centre) / np.where(half > 0, half, 1)).max(1, keepdims=True)
    faces[:] = centre + (faces - centre) / np.where(reach > 0, reach, 1)
    return np.vstack([outer, rest])
