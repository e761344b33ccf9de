"""How time and memory grow."""

import math

from benchmarks.speed.runner import Runner
from benchmarks.speed.tables import Findings
from benchmarks.speed.targets import tenfold


def states(runner: Runner) -> Findings:
    """`converse`, whose value is quartic, with more and more states. The logs have 10,000 rows and 0.1% noise."""
    for size in [2, 1], [6, 2], [10, 3]:
        yield runner.measure(f"`solve`, {size[0]} states", "design.solve", name="converse", size=size)
        path = runner.call("data.log", name="converse", size=size, rows=10_000, noise=0.001)
        for route in "identify", "learn", "off_policy":
            yield runner.measure(f"`{route}`, {size[0]} states", "design.or_refusal", route=route, path=path)


def terms(runner: Runner) -> Findings:
    """`converse` with 4 states and 2 inputs, in polynomials of a rising degree."""
    path = runner.call("data.log", name="converse", size=[4, 2], rows=30_000, noise=0.01)
    for degree in 3, 4, 5:
        label = f"`identify`, {math.comb(4 + degree, 4)} terms of the drift"
        yield runner.measure(label, "design.identify_polynomial", path=path, degree=degree)
    for degree in 2, 4, 6:
        label = f"`solve`, {math.comb(4 + degree, 4) - 5} terms of the value"
        yield runner.measure(label, "design.solve", name="converse", size=[4, 2], degree=degree)


def ten_million(runner: Runner) -> Findings:
    """Logs of a million and of ten million rows of `pendulum`."""
    yield runner.measure("`read_log`, CSV", "files.read", path=runner.call("files.write", suffix="csv", rows=10**7))
    yield from tenfold(runner, 1_000_000)


ROWS = [states, terms, ten_million]
