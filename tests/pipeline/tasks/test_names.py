"""Labels files, lists of pictures and the data's own names, as people have them."""

import json
import random

import numpy as np
import pyarrow.parquet as pq
import pytest

import pipeline
from pipeline import JobRefused
from pipeline.labels.names_file import read_names
from tests.support.damage import damaged
from tests.support.evaluating import echo
from tests.support.feeding import encode

NAMES = ["cat", "sea lion", "émeu"]
FORMS = {
    "plain": "cat\nsea lion\némeu\n",
    "windows": "\ufeffcat\r\nsea lion \r\némeu\r\n\r\n",
    "double spaced": "cat\r\r\nsea lion\r\r\némeu\r\r\n",
    "remark above": "# the classes\ncat\nsea lion\némeu",
    "remarks below": "cat\nsea lion\némeu\n\nexported in March",
    "heading": "class_name\ncat\nsea lion\némeu",
    "quoted": '"cat"\n"sea lion"\n"émeu"',
    "part of a program": "'cat',\n'sea lion',\n'émeu',",
    "empty columns": "cat,,\nsea lion,,\némeu,,\n,,\n",
    "one line": "cat, sea lion, émeu",
    "index first": "0 cat\n1 sea lion\n2 émeu",
    "out of order": "2  émeu\n0  cat\n1  sea lion",
    "from one": "1. cat\n2. sea lion\n3. émeu",
    "index last": "sea lion 1\ncat 0\némeu 2",
    "colon": "0: cat\n1:sea lion\n2: 'émeu'",
    "name and colon": "cat: 0\némeu: 2\nsea lion: 1",
    "csv": "0,cat\n1,sea lion\n2,émeu",
    "csv with index last": "émeu,2\ncat,0\nsea lion,1",
    "csv with heading": "name,id\némeu,2\ncat,0\nsea lion,1",
    "csv from pandas": ",label\n0,cat\n1,sea lion\n2,émeu",
    "csv from pandas with ids": ",class_id,class_name\n0,2,émeu\n1,0,cat\n2,1,sea lion",
    "csv with counts": "id,name,class_size\n0,cat,50\n1,sea lion,70\n2,émeu,9",
    "csv without indices": "name,colour\ncat,red\nsea lion,blue\némeu,grey",
    "audioset": 'index,mid,display_name\n0,/m/1,"cat"\n1,/m/2,"sea lion"\n2,/m/3,"émeu"',
    "excel": "\ufeffsep=;\r\nIndex;Label\r\n0;cat\r\n1;sea lion\r\n2;émeu\r\n;\r\n",
    "title": "Our classes,\n,\nindex,name\n0,cat\n1,sea lion\n2,émeu",
    "old mac": "nc: 3\rnames:\r  - cat\r  - sea lion\r  - émeu\r",
    "json with a remark": '// exported\n[" cat", "sea lion", "émeu"]',
    "tsv": "0\tcat\n1\tsea lion\n2\témeu",
    "spaced heading": "id name\n0 cat\n1 sea lion\n2 émeu",
    "json list": json.dumps(NAMES),
    "json by index": json.dumps({"2": "émeu", "0": "cat", "1": "sea lion"}, indent="\t"),
    "json by name": json.dumps({"émeu": 2, "cat": 0, "sea lion": 1}),
    "json of records": json.dumps([{"name": name, "id": at} for at, name in enumerate(NAMES)][::-1]),
    "transformers": json.dumps({"model_type": "vit", "id2label": dict(enumerate(NAMES))}),
    "python": str(dict(enumerate(NAMES))),
    "yolo": "nc: 3\nnames:\n  0: cat\n  1: sea lion\n  2: émeu\n",
    "yaml list": "- cat\n- sea lion\n- émeu",
    "label map": "".join(f"item {{\n  id: {at}\n  name: '{name}'\n}}\n" for at, name in enumerate(NAMES, 1)),
}
WITH_ALIASES = {
    "synsets": "n00000001 cat, true cat\nn00000002 sea lion\nn00000003 émeu, Dromaius",
    "keras": json.dumps({at: [f"n0000000{at}", name.replace(" ", "_")] for at, name in enumerate(NAMES)}),
    "commas after the index": "0,cat, true cat\n1,sea lion\n2,émeu",
    "commas before the index": "émeu,2\ncat, true cat,0\nsea lion,1",
    "other spelling": "Cat\nSea_Lion\ne\u0301meu",
}


def written(bench, text, name="labels.txt"):
    (bench.folder / name).write_bytes(text.encode())
    return bench.folder / name


def top1(summary):
    return summary["models"][0]["metrics"]["top1"]


@pytest.mark.parametrize("form", FORMS | WITH_ALIASES)
def test_every_form_of_labels_file_gives_the_same_classes(bench, form):
    path = written(bench, (FORMS | WITH_ALIASES)[form])
    assert bench.measure(np.eye(3, dtype=np.float32), NAMES, labels_file=path)["top1"] == 1
    if form in FORMS:
        assert bench.table()["label_name"] == NAMES


@pytest.mark.parametrize("names", [["20 km/h", "30 km/h"], ["person 1", "person 2"], ["class", "id"], ["#", ",", "{"]])
def test_names_that_look_like_something_else(bench, names):
    assert read_names(str(written(bench, "\n".join(names))), len(names)).by_index == dict(enumerate(names))


def test_json_may_escape_any_character(bench):
    assert read_names(str(written(bench, json.dumps(["🐈", "🦭"])))).by_index == {0: "🐈", 1: "🦭"}


def test_any_labels_file_gives_names_or_a_refusal(bench):
    rng, outcomes = random.Random(0), set()
    for text in [*FORMS.values(), *WITH_ALIASES.values()] * 40:
        (path := bench.folder / "labels.txt").write_bytes(damaged(text.encode(), rng))
        try:
            names = read_names(str(path), rng.choice([3, None])).by_index
            outcomes |= {(type(at), type(name)) for at, name in names.items()}
        except JobRefused as error:
            outcomes.add(str(path) in str(error))
    assert outcomes == {(int, str), True}


def pictures(bench, paths, **keys):
    """A job whose model gives the n-th picture the class n."""
    for at, path in enumerate(paths):
        (bench.folder / path).parent.mkdir(parents=True, exist_ok=True)
        (bench.folder / path).write_bytes(encode(np.eye(len(paths), dtype=np.uint8)[at : at + 1]))
    return bench.job({"a": echo([len(paths)])}, {"unused": [0]}, **{"label": "label"} | keys)


@pytest.mark.parametrize("line", ["{name}", "{at} {name}", "{name} {at}", "{at},{name}"])
def test_numbered_folders_follow_a_labels_file_in_text_order(bench, line):
    names = sorted(map(str, range(12)))
    job = pictures(bench, [f"in/{name}/a.png" for name in names], data=bench.folder / "in")
    path = written(bench, "\n".join(line.format(at=at, name=name) for at, name in enumerate(names)))
    assert top1(summary := pipeline.run(job | {"labels_file": path})) == 1
    assert not summary["warnings"]


def test_numbered_folders_alone_name_their_doubt(bench):
    job = pictures(bench, [f"in/{name}/a.png" for name in range(12)], data=bench.folder / "in")
    with pytest.raises(JobRefused, match=r"sorts numbered folders as text \(0, 1, 10, 11, ...\).*--label-offset 0"):
        pipeline.run(job)
    assert top1(pipeline.run(job | {"label_offset": 0})) == 1


PATHS = ["val/a.png", "val/b 2.PNG", "val/c.png"]
LISTS = {
    "caffe.txt": "val/a.png 0\nval/b 2.PNG 1\nval/c.png 2\n",
    "val.txt": "a.png 0\nb 2.PNG 1\nc.png 2\n",
    "windows.txt": '\ufeffval\\a.png\t0\r\n"val\\b 2.PNG"\t1\r\n.\\val\\c.png\t2\r\n\r\n',
    "heading.txt": "path label\nval/c.png 2\nval/a.png 0\nval/b 2.PNG 1\n",
    "names.txt": "val/a.png cat\nval/b 2.PNG sea lion\nval/c.png émeu\n",
    "commas.txt": "val/a.png,0\nval/b 2.PNG, 1\nval/c.png,2\n",
    "label first.txt": "0 val/a.png\n1 val/b 2.PNG\n2 val/c.png\n",
    "name first.txt": "cat\tval/a.png\nsea lion\tval/b 2.PNG\némeu\tval/c.png\n",
    "one hot.txt": "val/a.png 1 0 0\nval/b 2.PNG 0 1 0\nval/c.png 0 0 1\n",
    "mxnet.lst": "7\t0.000000\tval/a.png\n8\t1.000000\tval/b 2.PNG\n9\t2.000000\tval/c.png\n",
    "heading.csv": "file,label\nval/a.png,0\nval/b 2.PNG,1\nval/c.png,2\n",
    "names.tsv": "label\tfile\ncat\tval/a.png\nsea lion\tval/b 2.PNG\némeu\tval/c.png\n",
    "bare.csv": "val/a.png,0\nval/b 2.PNG,1\nval/c.png,2\n",
    "bare.tsv": "val/a.png\tcat\nval/b 2.PNG\tsea lion\nval/c.png\témeu\n",
}


@pytest.mark.parametrize("name", LISTS)
def test_every_form_of_list_gives_the_same_score(bench, name):
    keys = {"labels_file": written(bench, FORMS["plain"]), "label": "column_1" if "bare" in name else "label"}
    summary = pipeline.run(pictures(bench, PATHS, data=written(bench, LISTS[name], name), **keys))
    assert (top1(summary), summary["rows"]["ok"]) == (1, 3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("val/a.png 0\nval/b 2.PNG\nval/c.png 2", "line 2: 'val/b 2.PNG' is not a picture with its label"),
        ("val/a.png 0\nval/b 2.PNG l\nval/c.png 2", "line 2: the label 'l' is not plain numbers"),
        ("val/a.png 1,5\nval/c.png 2,5", "line 1: the label '1,5'"),
        ("x.png 0\ny.png 1", "no file 'x.png' .* --images"),
        ("val/a.png cat\nval/c.png dog", "--labels-file"),
    ],
)
def test_a_list_in_doubt_is_refused(bench, text, message):
    with pytest.raises(JobRefused, match=message):
        pipeline.run(pictures(bench, PATHS, data=written(bench, text, "list.txt")))


def from_datasets(bench, labels, names, **keys):
    job = bench.job({"a": echo([3])}, {"a": np.eye(3, dtype=np.float32), "y": labels}, label="y", **keys)
    told = {"info": {"features": {"y": {"names": names, "_type": "ClassLabel"}}}}
    table = pq.read_table(job["data"]).replace_schema_metadata({"huggingface": json.dumps(told)})
    pq.write_table(table, job["data"])
    return job


def test_hugging_faces_names_reach_the_results_and_meet_the_models(bench):
    assert top1(pipeline.run(from_datasets(bench, [0, 1, 2], NAMES))) == 1
    assert bench.table()["label_name"] == NAMES
    job = from_datasets(bench, [2, 1, 0], NAMES[::-1], labels_file=written(bench, FORMS["plain"]))
    assert top1(pipeline.run(job)) == 1
    job = from_datasets(bench, [0, 2, 1], ["1", "10", "2"], labels_file=written(bench, "1\n2\n10"))
    assert top1(pipeline.run(job)) == 1


def test_names_that_agree_in_part_suggest_their_offset(bench):
    job = from_datasets(bench, [0, 1, 1], ["sea lion", "emu"], labels_file=written(bench, FORMS["plain"]))
    with pytest.raises(JobRefused, match="give --label-offset 1, or"):
        pipeline.run(job)


def test_minus_one_is_no_label_whatever_the_offset(bench):
    pipeline.run(from_datasets(bench, [-1, 0, 1], NAMES[1:], label_offset=1, max_errors=1))
    assert bench.table()["label_name"] == NAMES[1:]
    assert "stands for none" in bench.table("errors")["reason"][0]


def test_fewer_names_than_classes_refuse_the_job(bench):
    with pytest.raises(JobRefused, match="the data names 2 classes and the model has 3"):
        pipeline.run(from_datasets(bench, [0, 1, 1], NAMES[1:]))
