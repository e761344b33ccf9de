"""Variables, terms and weighted sums as text."""

from collections import Counter
from collections.abc import Sequence

from adpkit._arrays import Array


def error_names(states: Sequence[str]) -> tuple[str, ...]:
    """The errors, then the targets: ``x1`` and ``theta`` give ``e1``, ``e_theta``, ``xd1`` and ``xd_theta``."""
    endings = [str(i + 1) if name == f"x{i + 1}" else f"_{name}" for i, name in enumerate(states)]
    return tuple(group + ending for group in ("e", "xd") for ending in endings)


def monomial_name(factors: Sequence[int], names: Sequence[str]) -> str:
    return " ".join(names[i] + f"^{power}" * (power > 1) for i, power in Counter(factors).items()) or "1"


def as_text(weights: Array, names: Sequence[str], precision: int = 4) -> str:
    """``weights' terms`` as a sum to read, without the terms whose weight is zero."""
    parts = [f"{w:.{precision}g}" + f" {name}" * (name != "1") for w, name in zip(weights, names, strict=True) if w]
    return "".join(f" - {p[1:]}" if i and p[0] == "-" else " + " * bool(i) + p for i, p in enumerate(parts)) or "0"
