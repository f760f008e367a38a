from graphlib import TopologicalSorter

import grimp
import pytest

from pipeline import JobRefused
from tests.support.running import call


def test_no_files_import_each_other():
    """Also a package and a module of its own, which import-linter's contract on siblings allows."""
    graph = grimp.build_graph("interpreter", "pipeline", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) > 300


def test_a_ray_without_the_private_names_is_refused_before_it_starts(monkeypatch):
    from contextlib import ExitStack

    from pipeline.execution.ray_internals import keep_local

    monkeypatch.delattr("ray._private.node.Node.start_api_server")
    with ExitStack() as stack, pytest.raises(JobRefused, match=r"lacks .*start_api_server.*install ray==2\.61"):
        keep_local(stack, "unused")


def test_the_help_starts_with_the_common_flags_and_groups_the_rest(capsys):
    lines = call(capsys, "run", "--help")[1].splitlines()
    titles = [line for line in lines if line.endswith(":") and not line.startswith(" ")]
    assert titles == [
        "Common options:",
        "Data:",
        "Inputs:",
        "Text:",
        "Audio and streams:",
        "Metrics and comparing:",
        "Detection:",
        "Running:",
        "Interpreter:",
    ]
    assert lines[lines.index(titles[0]) + 1].split()[0] == "--data"
