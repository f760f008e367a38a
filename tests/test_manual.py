"""Runs the code blocks of the README and the manual. docs/testing.md has the rules."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import duckdb
import pytest

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^(?:<!-- (?P<note>[^\n]*) -->\n)?```(?P<kind>\w*)\n(?P<code>.*?)^```", re.S | re.M)


def runs(block):
    return block["kind"] in ("sh", "python", "sql") and not (block["note"] or "").startswith("needs")


PAGES = [
    page
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if any(map(runs, BLOCK.finditer(page.read_text())))
]


def output_of(command, status=0):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(command, env=os.environ | {"PATH": path}, capture_output=True, text=True, timeout=300)
    assert done.returncode == status, f"{command[-1]}\n{done.stdout}\n{done.stderr}"
    return done.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "jobs", tmp_path / "jobs")
    monkeypatch.chdir(tmp_path)
    program = ""  # a page's Python blocks build on one another
    output = None
    for block in BLOCK.finditer(page.read_text()):
        code = block["code"]
        if block["kind"] == "text" and output is not None:
            assert [line for line in code.splitlines() if " ".join(line.split()) not in " ".join(output.split())] == []
        elif not runs(block):
            output = None
        elif block["kind"] == "sh":
            status = int((block["note"] or "0").removeprefix("exits with "))
            output = output_of(["bash", "-ec", re.sub(r"(?m)^pip install .*", "", code)], status)
        elif block["kind"] == "sql":
            assert duckdb.connect().sql(code).fetchall()
        elif saved := re.match(r"# (\w+\.py)\n", code):
            Path(saved[1]).write_text(code)
        else:
            program += code
            output = output_of([sys.executable, "-c", program])
