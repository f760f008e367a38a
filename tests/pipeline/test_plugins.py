import pickle
import shutil

import pytest

from pipeline import JobRefused
from pipeline.job.file import as_job
from pipeline.job.plugins import Plugins, find_function


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield tmp_path
    Plugins().load()


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def plugins_of(*names):
    return as_job({"model": "m", "data": "d", "out": "o", "plugin": names}).plugins()


def test_a_module_travels_with_the_neighbours_that_it_imports(folder):
    files = {
        "code/mine.py": "import numpy\nfrom tools.sums import add\ndef f():\n    import late\n    return add(late.N)",
        "code/tools/sums.py": "from . import one\ndef add(n): return n + one.N",
        "code/tools/one.py": "N = 1",
        "code/late.py": "N = 2",
        "code/unrelated.py": "raise SystemExit",
    }
    write(folder, files)
    sent = pickle.dumps(plugins_of("code/mine.py"))
    shutil.rmtree(folder / "code")
    (plugins := pickle.loads(sent)).load()
    assert set(plugins.sources) == {"mine", "tools", "tools.sums", "tools.one", "late"}
    assert find_function("code/mine.py:f")() == 3


def test_the_folder_of_the_job_file_comes_before_the_current_one(folder):
    job = 'model = "m"\ndata = "d"\nout = "o"\nplugin = ["mine", "here"]'
    write(
        folder,
        {"jobs/job.toml": job, "jobs/mine.py": "f = lambda: 1", "mine.py": "f = lambda: 2", "here.py": "f = int"},
    )
    as_job("jobs/job.toml").plugins().load()
    assert (find_function("mine:f")(), find_function("here:f")()) == (1, 0)


def test_a_later_job_gets_the_edited_module(folder):
    for number in (1, 2):
        write(folder, {"mine.py": f"f = lambda: {number}"})
        plugins_of("mine").load()
        assert find_function("mine:f")() == number


def test_installed_modules_and_namesakes_of_ours_do_not_travel(folder):
    write(folder, {"mine.py": "import interpreter, pipeline", "interpreter.py": "", "pipeline.py": ""})
    assert set(plugins_of("mine", "numpy.linalg").sources) == {"mine"}


@pytest.mark.parametrize(
    ("name", "files", "message"),
    [
        ("absent", {}, "cannot import 'absent': it is neither installed, nor in the current folder"),
        ("absent.py", {}, "there is no file absent.py"),
        ("mine", {"mine.py": "import absent"}, "cannot import 'mine': ModuleNotFoundError: No module named 'absent'"),
        ("mine", {"mine.py": "1 / 0"}, "cannot import 'mine': ZeroDivisionError"),
        ("mine", {"mine.py": "def f(:"}, r"cannot read .*mine.py: SyntaxError: .*line 1"),
        ("pipeline.py", {"pipeline.py": ""}, "rename the file"),
        ("numpy.py", {"numpy.py": ""}, "which is in use; rename it"),
    ],
)
def test_mistakes_are_refused(folder, name, files, message):
    write(folder, files)
    with pytest.raises(JobRefused, match=message):
        plugins_of(name).load()


def test_a_missing_function_is_refused():
    with pytest.raises(JobRefused, match="the module 'math' has no function 'pi'"):
        find_function("math:pi")
