import json
import shutil
from pathlib import Path

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from pipeline.cli import app
from tests.support.running import ROOT, call

JOBS = Path(__file__).parents[3] / "jobs"
HERE = ["--workers", "0", "--backend", "numpy"]


def circleval(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def jobs(tmp_path):
    return shutil.copytree(JOBS, tmp_path / "jobs")


def test_the_example_jobs_run_and_the_verdict_comes_first(jobs):
    assert circleval("run", jobs / "digits.toml", *HERE).exit_code == 0
    result = circleval("run", jobs / "digits_compare.toml", *HERE)
    assert result.exit_code == 0
    assert result.stdout.startswith("digits_int8 shows no significant loss against digits_f32\n")
    assert "Met: top1_drop<=0.01" in result.stdout
    assert "The layer with the most error of its own is operator 1" in result.stdout
    assert f"Report: {jobs.parent / 'out/digits_compare/report.html'}" in result.stdout


def test_a_missed_requirement_gives_status_3_with_everything_written(jobs):
    out, command = jobs.parent / "out/digits_compare", ["run", jobs / "digits_compare.toml", *HERE]
    result = circleval(*command, "--require", "top1>=1", "--require", "mae<1", "--json")
    assert result.exit_code == 3
    assert [check["met"] for check in json.loads(result.stdout)["requirements"]] == [False, True]
    assert "requirement not met: top1>=1: digits_int8 has 0.9" in result.stderr
    assert {"results", "summary.json", "layers.parquet", "report.html"} <= {path.name for path in out.iterdir()}
    again = circleval(*command, "--require", "top1>=0.9", "--json")
    assert (again.exit_code, json.loads(again.stdout)["execution"]["resumed_rows"]) == (0, 600)


def test_an_unknown_metric_is_refused_before_the_run(jobs):
    result = circleval("run", jobs / "digits_compare.toml", *HERE, "--require", "top1_dorp<=0.01")
    assert (result.exit_code, (jobs.parent / "out").exists()) == (2, False)
    assert "the nearest is top1_drop" in result.stderr


def test_the_report_is_made_again_from_the_folder_alone(jobs, tmp_path):
    circleval("run", jobs / "digits_compare.toml", *HERE)
    shutil.rmtree(jobs)
    moved = (tmp_path / "out/digits_compare").rename(tmp_path / "moved")
    first = (moved / "report.html").rename(tmp_path / "first.html").read_text()
    assert circleval("report", moved).stdout == f"Report: {moved / 'report.html'}\n"
    assert (moved / "report.html").read_text() == first
    assert "data:image/png" in first


@pytest.mark.parametrize(
    ("summary", "message"),
    [
        (None, "there is no summary.json"),
        ("{", "cannot make a report"),
        ('{"format": 99}', "not of format 3 or earlier"),
        ('{"format": 1, "status": "stopped"}', "run it again to finish it"),
        ('{"format": 1, "status": "complete"}', "cannot make a report"),
    ],
)
def test_a_folder_without_a_finished_job_has_no_report(tmp_path, summary, message):
    if summary:
        (tmp_path / "summary.json").write_text(summary)
    result = circleval("report", tmp_path)
    assert (result.exit_code, message in result.stderr) == (2, True)


def test_a_comparison_ends_briefly_and_verbose_adds_the_tables(tmp_path, capsys):
    command = "run", ROOT / "jobs/digits_compare.toml", "--workers", 0, "--out", tmp_path
    brief = [line for line in call(capsys, *command)[1].splitlines() if str(tmp_path) not in line]
    assert len(brief) <= 18 and max(map(len, brief)) <= 100
    assert "no significant loss" in brief[0] and any(line.startswith("Met: top1_drop") for line in brief)
    assert "own_sqnr_db" not in "".join(brief) and "own_sqnr_db" in call(capsys, *command, "--verbose")[1]


@pytest.mark.parametrize("name", get_command(app).commands)
def test_each_help_starts_with_an_example_of_flags_that_it_has(name, capsys):
    example, rest = call(capsys, name, "--help")[1].split("\n", 1)
    assert example.startswith(f"Example: circleval {name}")
    assert [word for word in example.split() if word.startswith("-") and word not in rest] == []
