"""The rows that have a target. Each yields its measurements and verdicts, and its docstring is printed above them."""

from benchmarks.speed.runner import Runner
from benchmarks.speed.tables import Findings, Verdict, at_most, rounded, speedup

_EQUAL_COST = 1.001  # Costs within a thousandth are equal.
_FLAT_MEGABYTES = 50
_FIRST_USE = "from adpkit import learn"


def law_step(runner: Runner) -> Findings:
    """A step of the published law with 275 points, called from Python, over the first 5 s of `linear_tracking`.

    The peers are handed a full history stack; adpkit also keeps its own. The error is the critic's, from Riccati's.
    """
    runner.call("data.law")
    yield (ours := runner.measure("adpkit", "online.published_step"))
    for label, job in ("NumPy", "law.numpy_step"), ("a jitted JAX call", "law.jax_step"):
        yield (peer := runner.measure(label, job, "peers"))
        yield speedup("A step of the published law", ours, peer, 10)


def law_run(runner: Runner) -> Findings:
    """20 s of that law on its plant, at 1 ms, keeping the states and the weights. Compiling counts only as cold.

    JAX moves the plant by Euler steps, and adpkit by Runge-Kutta steps with error control.
    """
    runner.call("data.law")
    yield (ours := runner.measure("adpkit", "online.published_run"))
    yield (peer := runner.measure("`lax.scan`", "law.jax_scan", "peers"))
    yield speedup("20 s of the published law", ours, peer, 2)


def opencontrol(runner: Runner) -> Findings:
    """OpenControl's two examples: one script, with either import. SciPy works out each policy's cost."""
    runner.call("data.diesel")
    for name in "suspension", "diesel":
        job = f"scripts.{name}"
        yield (ours := runner.measure(f"{name}: adpkit", job, package="adpkit.opencontrol"))
        yield (peer := runner.measure(f"{name}: OpenControl", job, "opencontrol", package="OpenControl.ADP_control"))
        yield speedup(f"The {name} example", ours, peer._replace(label="OpenControl"), 20)
        yield at_most("Its cost over OpenControl's", ours.figures["cost"] / peer.figures["cost"], _EQUAL_COST, "{:.5f}")


def off_policy(runner: Runner) -> Findings:
    """Off-policy ADP on 120 short runs of `converse` with 10 states and 3 inputs, in OpenControl's default bases.

    OpenControl's integrals and iteration are fed the log, so its simulation is left out. adpkit's checks are counted.
    """
    runner.call("data.ten_states")
    yield (ours := runner.measure("adpkit", "design.off_policy_in_given_bases"))
    peer = runner.measure("OpenControl", "scripts.from_log", "opencontrol")
    yield peer._replace(figures=runner.call("design.score_opencontrol"))
    yield speedup("`off_policy` with 10 states", ours, peer, 10)
    yield at_most("Its peak memory over OpenControl's", ours.memory / peer.memory, 1 / 3)


def identify(runner: Runner) -> Findings:
    """A cubic drift and a constant `g`, from a log of `converse` with 4 states, 2 inputs and 1% noise.

    The error is that of the fitted rates on another log, beside the true rates. PySINDy's window and threshold are
    chosen beforehand, untimed, by that very error; adpkit chooses its own, timed.
    """
    for rows in 3_000, 30_000:
        path = runner.call("data.log", name="converse", size=[4, 2], rows=rows, noise=0.01)
        yield (ours := runner.measure(f"{rows:,} rows: adpkit", "design.identify_polynomial", path=path, degree=3))
        settings = runner.call("sindy.tune", "peers", path=path)
        yield (peer := runner.measure(f"{rows:,} rows: PySINDy", "sindy.weak_form", "peers", path=path, **settings))
        yield speedup(f"`identify` on {rows:,} rows", ours, peer._replace(label="PySINDy's weak form"), 2)
        yield at_most("Its held-out error over PySINDy's", ours.figures["error"] / peer.figures["error"], 1)


def learn(runner: Runner) -> Findings:
    """From the shorter of those logs to a controller. The peer gives unchecked LQR on the fitted linear terms."""
    path = runner.call("data.log", name="converse", size=[4, 2], rows=3_000, noise=0.01)
    yield (ours := runner.measure("adpkit", "design.from_log", route="learn", path=path))
    settings = runner.call("sindy.tune", "peers", path=path)
    peer = runner.measure("PySINDy with python-control's LQR", "sindy.to_lqr", "peers", path=path, **settings)
    yield (peer := peer._replace(figures=runner.call("design.score_gain", path=path, **peer.figures)))
    yield speedup(f"`learn` (gap {ours.figures['gap']:.2%}; the peer's {peer.figures['gap']:.2%})", ours, peer)


def loop_step(runner: Runner) -> Findings:
    """One control step on `pendulum`, every 10 ms. The MPC is multiple shooting in CasADi, with LQR's final cost.

    IPOPT starts from its last solution and multipliers, on the fewest intervals that match adpkit's cost.
    """
    yield (ours := runner.measure("adpkit", "using.pendulum_loop"))
    settings = runner.call("mpc.smallest", "peers", cost=ours.figures["cost"] * _EQUAL_COST)
    yield (peer := runner.measure("a warm-started MPC step", "mpc.step", "peers", **settings))
    yield speedup("`loop.step`", ours, peer, 100)


def simulate(runner: Runner) -> Findings:
    """1,000 starts of `pendulum` under a linear law for 10 s, with the states and the cost kept every 10 ms.

    adpkit holds the input between samples, and uses every core. The continuous loop is an easier problem.
    Each peer has the quickest method and tolerance whose error, from a tight solution of its own problem, is as small
    as adpkit's. A peer that takes a start at a time runs a few, and its warm time is scaled to 1,000.
    """
    yield (ours := runner.measure("adpkit", "using.pendulum_starts"))
    for label, way, target in (
        ("`solve_ivp`, input held", "held", 100),
        ("`solve_ivp`, continuous loop", "continuous", 100),
        ("`solve_ivp`, input held, all starts as one system", "held_stacked", None),
        ("`solve_ivp`, continuous loop, all starts as one system", "continuous_stacked", None),
        ("python-control, continuous loop", "python_control", None),
    ):
        settings = runner.call("ivp.quickest", "peers", way=way, error=ours.figures["error"])
        yield (peer := runner.measure(label, "ivp.starts", "peers", way=way, **settings))
        yield speedup("`simulate`, 1,000 starts", ours, peer, target)


def solve(runner: Runner) -> Findings:
    """`solve` on `converse` with 10 states and 3 inputs, checks included. The gap is the worst of four starts."""
    yield (ours := runner.measure("adpkit", "design.solve", name="converse", size=[10, 3]))
    yield (yardstick := runner.measure("150 NumPy products of 1500 by 1500 matrices", "system.products"))
    yield at_most("`solve` with 10 states: gap", ours.figures["gap"], 0.005, "{:.2%}")
    yield at_most("Its time, beside the 150 products", ours.warm, yardstick.warm, "{:.1f} s")
    yield at_most("Its peak memory", ours.memory, 1500, "{:,.0f} MB")


def deadline(runner: Runner) -> Findings:
    """The default online law in closed loop with `two_link` for 10 s at 1 kHz. Warm is a step and the plant's move."""
    yield (ours := runner.measure("adpkit", "online.default_steps", name="two_link", cpu=runner.cpu))
    yield at_most("The default law on `two_link`: steps over 1 ms", ours.figures["late share"], 0.001, "{:.2%}")


def longer_log(runner: Runner) -> Findings:
    """Each reader of logs on 100,000 and 1,000,000 rows of `pendulum`. Flat memory is growth of at most 50 MB."""
    yield from tenfold(runner, 100_000)


def tenfold(runner: Runner, rows: int) -> Findings:
    paths = {count: runner.call("data.log", name="pendulum", rows=count, noise=0.01) for count in (rows, 10 * rows)}
    for route in "identify", "learn", "off_policy":
        short, long = (
            runner.measure(f"`{route}`, {count:,} rows", "design.from_log", route=route, path=path)
            for count, path in paths.items()
        )
        yield from (short, long)
        growth = (long.memory - long.figures["log MB"]) - (short.memory - short.figures["log MB"])
        yield at_most(f"`{route}`, {10 * rows:,} rows over {rows:,}: time", long.warm / short.warm, 12, "{:.3g} times")
        yield at_most("Its growth in memory beyond the log's own", growth, _FLAT_MEGABYTES, "{:z.0f} MB")


def start(runner: Runner) -> Findings:
    """A whole Python process, from start to exit. adpkit loads its parts when they are first used."""
    yield (numpy := runner.measure("`import numpy`", "system.python", arguments=["-c", "import numpy"]))
    for label, arguments in (
        ("`import adpkit`", ["-c", "import adpkit"]),
        ("`adpkit --help`", ["-m", "adpkit", "--help"]),
    ):
        yield (ours := runner.measure(label, "system.python", arguments=arguments))
        yield at_most(f"{label} over `import numpy`", ours.warm / numpy.warm, 3, "{:.2g} times")
    yield (ours := runner.measure(f"`{_FIRST_USE}`", "system.python", arguments=["-c", _FIRST_USE]))
    yield Verdict(f"{ours.label} over `import numpy`", f"{rounded(ours.warm / numpy.warm)} times")


ROWS = [law_step, law_run, opencontrol, off_policy, identify, learn, loop_step, simulate, solve, deadline]
ROWS += [longer_log, start]
