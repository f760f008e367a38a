import pytest

from pipeline import JobRefused
from pipeline.job.file import as_job

BASE = 'data = "data/d.parquet"\nout = "s3://bucket/out"\n'
ONE = BASE + 'model = "m.circle"\n'


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "jobs").mkdir()

    def read(text, **flags):
        (tmp_path / "jobs/job.toml").write_text(text, encoding="utf-8")
        return as_job("jobs/job.toml", flags)

    return read


def test_paths_are_relative_to_the_file_and_those_of_flags_to_the_current_folder(read, tmp_path):
    job = read("\ufeffversion = 1\n" + ONE)
    assert (job.models[0].path, job.data) == (f"{tmp_path}/jobs/m.circle", f"{tmp_path}/jobs/data/d.parquet")
    assert job.out == "s3://bucket/out"
    assert read(ONE, out="mine").out == f"{tmp_path}/mine"


def test_a_model_takes_the_keys_of_the_job_unless_it_sets_them_and_flags_override_both(read):
    text = BASE + 'passes = "all"\n[[models]]\npath = "a"\n[[models]]\npath = "b"\npasses = "none"'
    assert [model.passes for model in read(text).resolved_models()] == ["all", "none"]
    assert [model.passes for model in read(text, passes="exact").resolved_models()] == ["exact", "exact"]


@pytest.mark.parametrize(
    ("paths", "names"),
    [
        (["a.circle", "s3://b/c.circle?region=x.y"], ["a", "c"]),
        (["a.circle", "a.tflite"], ["a_circle", "a_tflite"]),
        (["n/x/v1/a.circle", "n/y/v1/a.circle"], ["x", "y"]),
        (["x/a.circle", "x/a.circle"], ["a_circle_0", "a_circle_1"]),
    ],
)
def test_models_get_names_of_their_own(paths, names):
    assert [model.name for model in as_job({"models": paths, "data": "d", "out": "o"}).resolved_models()] == names


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ONE + "wokers = 2", "unknown key wokers: the nearest valid one is workers"),
        (ONE + "batch-size = 2", "unknown key batch-size: the nearest valid one is batch_size"),
        (
            BASE + '[[models]]\npath = "m"\npases = "all"',
            "unknown key models[0].pases: the nearest valid one is passes",
        ),
        (BASE + '[[models]]\npath = "m"\nworkers = 2', "models[0].workers is a key of the whole job"),
        (ONE + 'workers = "2"', "workers should be of the type integer, not '2'"),
        (ONE + "workers = true", "workers should be of the type integer, not True"),
        (ONE + "workers = -1", "workers should be greater than or equal to 0, not -1"),
        (ONE + 'backend = "nativ"', "backend should be 'auto', 'numpy', 'native' or 'cuda', not 'nativ'"),
        (ONE + "keep = [1]", "keep[0] should be of the type string, not 1"),
        (BASE + "model = 3", "a model should be a path or a table, not 3"),
        (BASE, "model is missing"),
        ('model = "m"\ndata = "d"', "out is missing: give --out"),
        (ONE + 'models = ["b"]', "either model or models"),
        (ONE + "version = 2\nnew_key = 1", "of version 2, and this circleval reads 1; upgrade"),
        (ONE + "workers = = 2", "is not valid TOML: Invalid value (at line 4"),
    ],
)
def test_mistakes_are_refused_by_the_name_of_the_key(read, text, message):
    with pytest.raises(JobRefused) as refusal:
        read(text)
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    "text",
    [
        "keep = " + "[" * 5000,
        "input = " + "{a = " * 5000,
        "version" + ".a" * 900 + " = 1",
        "keep" + ".a" * 900 + " = 1",
    ],
    ids=["lists", "tables", "version", "dots"],
)
def test_deep_nesting_is_refused_in_a_line(tmp_path, text):
    (tmp_path / "job.toml").write_text(text)
    with pytest.raises(JobRefused, match=r"^.{,300}$"):
        as_job(tmp_path / "job.toml")


@pytest.mark.parametrize("key", ["model", "data", "out", "labels_file"])
def test_a_path_that_is_not_utf8_is_named(key):
    with pytest.raises(JobRefused, match=r"the name of /caf\\xe9 is not UTF-8"):
        as_job({"model": "m", "data": "d", "out": "o", key: "/caf\udce9"})
