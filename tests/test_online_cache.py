import os
import subprocess
import sys

SCRIPT = """
import sys
import adpkit as adp

case = adp.benchmarks.linear_tracking()
for law in sys.argv[1:]:
    settings = adp.benchmarks.published_law(case.name) if law == "published" else {"dt": 0.001, "g": case.plant.g}
    learner = adp.OnlineLearner(case.problem, **settings)
    for k in range(300):
        u = learner.step([1 - k / 500, (k / 300) ** 2])
    print(u.tolist(), learner.drift.tolist(), learner.critic.tolist())
"""


def test_laws_cached_by_two_processes_work_together_in_either_order(tmp_path):
    def run(*laws):
        # Numba spells a set of flags into its symbols, so only processes that order sets alike can clash.
        variables = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "PYTHONHASHSEED": "0"}
        return subprocess.check_output([sys.executable, "-c", SCRIPT, *laws], env=variables, text=True)

    published, default = run("published"), run("default")
    assert list(tmp_path.rglob("*.nbc"))
    assert run("published", "default") == published + default
    assert run("default", "published") == default + published
