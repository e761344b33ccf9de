"""Every interface, small and large."""

from benchmarks.speed.runner import Runner
from benchmarks.speed.tables import Findings, speedup

_USES = {
    "`controller(x)`, one point": ("one_point", {}),
    "`controller(x)`, a million points": ("million_points", {}),
    "`loop.step`": ("loop_step", {}),
    "`simulate`, 1,000 periods from one start": ("simulate", {"starts": 1}),
    "`simulate`, 1,000 periods from 1,000 starts": ("simulate", {"starts": 1000}),
    "`verify`": ("verify", {}),
    "`save`": ("save", {}),
    "`load`": ("load", {}),
    "`export_c`": ("export_c", {}),
    "A step of the exported C": ("c_step", {}),
}


def _small(runner: Runner) -> str:
    return runner.call("using.design", name="van_der_pol", size=[])


def read_log(runner: Runner) -> Findings:
    """`read_log` on four columns in each format. pandas only parses, and checks nothing."""
    for suffix in "csv", "parquet", "npz", "mat", "xlsx":
        for rows in 1000, 100_000 if suffix == "xlsx" else 1_000_000:
            path = runner.call("files.write", suffix=suffix, rows=rows)
            yield (ours := runner.measure(f"{suffix}, {rows:,} rows", "files.read", path=path))
        if suffix == "csv":
            yield (peer := runner.measure("pandas with Arrow", "files.read_with_pandas", path=path))
            yield speedup(f"`read_log`, {rows:,} rows of CSV", ours, peer)
            for style in "decimal commas", "spaces", "ISO dates", "day-first dates", "comments":
                styled = runner.call("files.restyle", path=path, style=style)
                yield runner.measure(f"The same, with {style}", "files.read", path=styled)


def controller(runner: Runner) -> Findings:
    """Saved controllers of `van_der_pol` and of `converse` with 10 states and 3 inputs. Cold includes `load`."""
    paths = {2: _small(runner), 10: runner.call("using.design", name="converse", size=[10, 3])}
    for label, (job, arguments) in _USES.items():
        for states, path in paths.items():
            yield runner.measure(f"{label}, {states} states", f"using.{job}", path=path, **arguments)


def online(runner: Runner) -> Findings:
    """Both online laws on `cosine_tracking`, and the default one on `two_link`, which has four states."""
    name = "cosine_tracking"
    for each in name, "two_link":
        label = f"The default law on `{each}`: a step and the plant's"
        yield runner.measure(label, "online.default_steps", name=each, cpu=runner.cpu)
    for points in 81, 2000:
        yield runner.measure(
            f"The published law, {points:,} points: 20 s", "online.published_run", name=name, points=points
        )


def pictures(runner: Runner) -> Findings:
    """Drawing and saving."""
    for rows in 3000, 1_000_000:
        path = runner.call("data.log", name="pendulum", rows=rows, noise=0.01)
        yield runner.measure(f"`Log.plot`, {rows:,} rows", "using.plot", path=path)
    yield runner.measure("`Simulation.plot`, 1,000 starts", "using.plot_starts", path=_small(runner))
    yield runner.measure("`Controller.plot`", "using.plot", path=_small(runner))
    yield runner.measure("`write_report`", "using.write_report", path=_small(runner))


def sweep(runner: Runner) -> Findings:
    """Eight checked designs for `van_der_pol`."""
    yield runner.measure("In one process", "design.sweep", workers=1)
    yield runner.measure("On every core", "design.sweep", workers=None)


def demo(runner: Runner) -> Findings:
    """`adpkit demo`, as a whole process."""
    arguments = ["-m", "adpkit", "demo"]
    yield runner.measure("The first time after installing", "system.python", arguments=arguments, compiled=False)
    yield runner.measure("Later", "system.python", arguments=arguments)


ROWS = [read_log, controller, online, pictures, sweep, demo]
