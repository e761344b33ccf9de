"""Measurements and verdicts as Markdown."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from benchmarks.speed.runner import Measurement


class Verdict(NamedTuple):
    """``met`` is None for a comparison that has no target."""

    work: str
    measured: str
    target: str = ""
    met: bool | None = None


Findings = Iterator[Measurement | Verdict]


def speedup(work: str, ours: Measurement, peer: Measurement, target: float | None = None) -> Verdict:
    ratio = peer.warm / ours.warm
    measured = f"{rounded(ratio)} times as fast" if ratio >= 1 else f"**peer wins**, by {rounded(1 / ratio)} times"
    if target is None:
        return Verdict(f"{work}, against {peer.label}", measured)
    return Verdict(f"{work}, against {peer.label}", measured, f"{target:g} times", ratio >= target)


def at_most(work: str, value: float, limit: float, form: str = "{:.3g}") -> Verdict:
    return Verdict(work, form.format(value), f"at most {form.format(limit)}", value <= limit)


def rounded(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def duration(seconds: float) -> str:
    size, unit = next(pair for pair in ((1, "s"), (1e-3, "ms"), (1e-6, "µs"), (0, "ns")) if seconds >= pair[0])
    return f"{rounded(seconds / (size or 1e-9))} {unit}"


def measurements_table(measurements: Iterable[Measurement]) -> str:
    rows = (
        (m.label, duration(m.cold), duration(m.warm), f"{m.memory:,.0f} MB", _figures(m.figures)) for m in measurements
    )
    return _table(["", "Cold", "Warm", "Peak memory", "Result"], rows)


def verdicts_table(verdicts: Iterable[Verdict]) -> str:
    words = {True: "met", False: "**missed**", None: ""}
    return _table(["Work", "Measured", "Target", "Verdict"], ((*v[:3], words[v.met]) for v in verdicts))


def _figures(figures: dict[str, Any]) -> str:
    def text(name: str, value: Any) -> str:
        if isinstance(value, float):
            return f"{value:.3%}" if name == "gap" else f"{value:.7g}" if name == "cost" else f"{value:.3g}"
        return str(value)

    return "; ".join(f"{name} {text(name, value)}" for name, value in figures.items())


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = (header, ["---"] * len(header), *rows)
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)
