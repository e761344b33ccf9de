import inspect
import os
import re
import runpy
import shutil
import subprocess
import sysconfig
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import adpkit

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language="python"):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


@pytest.fixture
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_a_pages_examples_run(page, empty_folder):
    exec(compile("\n".join(blocks(page)), page.name, "exec"), {"__name__": "__main__"})


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda script: script.name)
def test_an_example_runs(script, empty_folder, monkeypatch):
    monkeypatch.setattr("sys.argv", [str(script)])
    runpy.run_path(str(script), run_name="__main__")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#\s]+)[^)]*\)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


@pytest.mark.parametrize("name", adpkit.__all__)
def test_every_public_name_and_argument_is_documented(name):
    value = getattr(adpkit, name)
    assert f"`{name}" in (ROOT / "docs/api.md").read_text(encoding="utf-8")
    if inspect.isfunction(value) or inspect.isfunction(vars(value).get("__init__")):
        arguments = [argument for argument in inspect.signature(value).parameters if argument[0] != "_"]
        assert [argument for argument in arguments if argument not in value.__doc__] == []


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
def test_the_tutorials_commands_run(real_logs, empty_folder, monkeypatch):
    shutil.copy(real_logs / "unbalanced_disk.csv", "disk.csv")
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    page = ROOT / "docs/tutorial.md"
    subprocess.run(["sh", "-ec", "\n".join(blocks(page, "sh"))], check=True)
    Path("tick.c").write_text(blocks(page, "c")[0])
    subprocess.run(["gcc", "-std=c99", "-Wall", "-Werror", "-Ifirmware", "-c", "tick.c"], check=True)
