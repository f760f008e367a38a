import json
import os
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

import pipeline
from tests.support.builder import Builder
from tests.support.evaluating import Bench, echo

DIGITS = Path(__file__).parents[3] / "jobs/digits"
MARKUP = '"><b id=mine>{{ 7 * 7 }}</b>'
CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]

# The report allows no script, so a page around it does the measuring.
INSPECTOR = """<!doctype html><pre id="found"></pre><script>
function inspect(frame) {
  const page = frame.contentDocument, all = (selector) => [...page.querySelectorAll(selector)];
  document.getElementById("found").textContent = JSON.stringify({
    sections: all("section").sort((a, b) => a.offsetTop - b.offsetTop).map((each) => each.id),
    verdict: page.querySelector("h1").innerText,
    pictures: all("img").map((each) => each.naturalWidth),
    dots: all("#layers circle").map((each) => each.getBoundingClientRect().x),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    fetched: frame.contentWindow.performance.getEntriesByType("resource").length,
  });
}
</script><iframe src="report.html" width="1200" height="800" onload="inspect(this)"></iframe>"""


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


@pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on PATH")
def test_a_browser_shows_the_verdict_first_and_everything_else_from_the_one_file(tmp_path):
    models = [DIGITS / f"digits_{kind}.circle" for kind in ("f32", "int8")]
    job = {"models": models, "data": DIGITS / "digits_test.parquet", "out": tmp_path / "out", "label": "label"}
    pipeline.compare(job | {"layers": True, "workers": 0, "backend": "numpy"})
    shutil.copy(tmp_path / "out/report.html", tmp_path)
    (tmp_path / "inspector.html").write_text(INSPECTOR)
    flags = ["--headless", "--disable-gpu", "--no-first-run", *QUIET, f"--user-data-dir={tmp_path / 'profile'}"]
    flags += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [CHROMIUM, *flags, "--allow-file-access-from-files", "--dump-dom", (tmp_path / "inspector.html").as_uri()]
    dumped = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    found = json.JSONDecoder().raw_decode(Page(dumped).text.lstrip())[0]
    assert found["sections"] == ["verdict", "metrics", "classes", "rows", "layers", "time", "job"]
    assert found["verdict"] == "digits_int8 shows no significant loss against digits_f32"
    assert set(found["pictures"]) == {8}
    assert len(set(found["dots"])) == 5
    assert (found["overflow"], found["fetched"]) == (0, 0)


def test_users_text_stays_text(tmp_path):
    bench, scores = Bench(tmp_path), np.eye(3, dtype=np.float32)
    (tmp_path / "names.txt").write_text("\n".join(f"class{MARKUP}{at}" for at in range(3)))
    models = {"a": echo([3], op="ABS", name=f"tensor{MARKUP}"), "b": echo([3], op="NEG", name=f"tensor{MARKUP}")}
    columns = {"x": scores, "y": [0, 1, 2], "id": [f"id{MARKUP}"] * 3}
    job = bench.job(models, columns, label="y", keep=["id"], labels_file=tmp_path / "names.txt", layers=True)
    job["models"][1]["name"] = f"model{MARKUP}"
    pipeline.run(job)
    page = Page((bench.out / "report.html").read_text())
    assert all(f"{kind}{MARKUP}" in page.text for kind in ("class", "tensor", "id", "model"))
    assert not [tag for tag, attributes in page.tags if tag == "script" or attributes.get("id") == "mine"]
    links = [attributes[key] for _, attributes in page.tags for key in ("src", "href") if key in attributes]
    assert all(link.startswith(("#", "data:")) for link in links)


def test_many_classes_and_layers_make_a_page_that_can_be_read(tmp_path, rng):
    def model(step):
        b = Builder()
        x = b.input((1, 1000), name="x")
        for _ in range(120):
            x = b.op("MUL", x, step)
        return b.finish(x)

    bench, columns = Bench(tmp_path), {"x": rng.random((300, 1000)), "y": rng.permutation(1000)[:300]}
    bench.run({"a": model(1.0), "b": model(1.001)}, columns, label="y", layers=True, passes="none", shard_rows=300)
    html = (bench.out / "report.html").read_text()
    assert len(html) < 200_000
    assert all(words in Page(html).text for words in ("most frequent confusions", "All 120 paired layers"))
