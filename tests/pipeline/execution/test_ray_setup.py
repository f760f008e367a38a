import pytest

from pipeline.execution.ray_setup import setup_failure

CAUSES = ["error sending request", "client error (Connect)", "dns error", "error resolving DNS", "Name not known"]
UV = ["error: Request failed", "  cause: Failed to fetch: http://index/pillow/", *(f"  cause: {x}" for x in CAUSES)]
PIP = ["ERROR: Could not find a version that satisfies pillow", "ERROR: No matching distribution found for pillow"]


@pytest.mark.parametrize("words", [UV, PIP])
def test_a_failed_install_is_told_in_the_lines_that_name_the_package(words):
    report = "\n    ".join(["Traceback", "Last 50 lines of stdout:", *["Collecting numpy"] * 9, *words])
    assert words[1].strip() in (said := setup_failure(report))
    assert said.count("Collecting") < 3
