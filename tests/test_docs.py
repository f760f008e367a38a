import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("script", ["operator_table.py", "departure_tables.py", "flag_table.py", "metric_table.py"])
def test_a_generated_page_is_current(script):
    generator = runpy.run_path(str(ROOT / "docs" / script))
    assert generator["PAGE"].read_text() == generator["page"](), f"run `python docs/{script}`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.S)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_index_lists_every_page():
    index = (ROOT / "docs" / "index.md").read_text()
    assert [page.name for page in (ROOT / "docs").glob("*.md") if f"({page.name})" not in index] == ["index.md"]


def test_the_python_page_runs(monkeypatch, tmp_path):
    (tmp_path / "jobs").symlink_to(ROOT / "jobs")
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "python.md").read_text(), re.S)), names)
    assert names["scores"].shape == (100, 1, 10)
    assert names["inner"]["conv1"].shape == (100, 1, 8, 8, 16)
    assert names["summary"]["rows"]["ok"] == 600


def test_the_example_of_a_task_is_quoted_from_its_source():
    section = (ROOT / "docs" / "architecture.md").read_text().partition("## Adding a task")[2].partition("\n## ")[0]
    source = (ROOT / "pipeline/tasks/catalog/image.py").read_text()
    quotes = [part for block in re.findall(r"```py\n(.*?)```", section, re.S) for part in block.split("    ...\n")]
    assert len(quotes) == 5
    assert [quote for quote in quotes if " ".join(quote.split()) not in " ".join(source.split())] == []
