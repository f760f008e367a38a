import json
import shutil
import zipfile

import pytest

from interpreter import Limits, ModelError, load, save
from tests.support.builder import Builder


@pytest.fixture
def package(tmp_path):
    b = Builder()
    x = b.input((1, 4), name="packaged")
    (tmp_path / "net" / "metadata").mkdir(parents=True)
    save(b.finish(b.op("ADD", x, x)), tmp_path / "net" / "model.circle")
    return with_manifest(tmp_path / "net", {"models": ["model.circle"], "model-types": ["circle"]})


def with_manifest(folder, manifest):
    (folder / "metadata" / "MANIFEST").write_text(manifest if isinstance(manifest, str) else json.dumps(manifest))
    return folder


def as_folder(folder):
    return folder


def zip_of_folder(folder):
    return shutil.make_archive(str(folder), "zip", folder.parent, folder.name)


def zip_of_content(folder):
    return shutil.make_archive(str(folder), "zip", folder)


forms = pytest.mark.parametrize("form", [as_folder, zip_of_folder, zip_of_content])


@forms
def test_the_model_is_found(package, form):
    assert load(form(package)).entry_point().input_names == ["packaged"]


@forms
@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        ({"models": ["../outside.circle"]}, "leads outside"),
        ({"models": ["/outside.circle"]}, "leads outside"),
        ({"models": ["model.circle", "model.circle"]}, "has 2 models"),
        ({"models": ["model.circle"], "model-types": ["tvn"]}, "'tvn'"),
        ({"models": ["gone.circle"]}, "gone.circle"),
        ({"models": "model.circle"}, "not JSON with a list"),
        ("{", "not JSON with a list"),
        ("[]", "not JSON with a list"),
    ],
)
def test_a_bad_manifest_is_explained(package, form, manifest, message):
    shutil.copy(package / "model.circle", package.parent / "outside.circle")
    with pytest.raises(ModelError, match=message):
        load(form(with_manifest(package, manifest)))


def test_a_link_out_of_the_folder_is_not_followed(package):
    (package / "model.circle").rename(package.parent / "outside.circle")
    (package / "model.circle").symlink_to(package.parent / "outside.circle")
    with pytest.raises(ModelError, match="leads outside"):
        load(package)


def test_the_unpacked_size_is_limited(package):
    with pytest.raises(ModelError, match="max_unpacked_bytes"):
        load(zip_of_folder(package), limits=Limits(max_unpacked_bytes=100))


def test_other_zips_and_folders_are_named_as_such(tmp_path):
    with zipfile.ZipFile(tmp_path / "other.zip", "w") as archive:
        archive.writestr("notes.txt", "no model")
    with pytest.raises(ModelError, match="0 metadata/MANIFEST"):
        load(tmp_path / "other.zip")
    with pytest.raises(ModelError, match="zip cannot be read"):
        load((tmp_path / "other.zip").read_bytes()[:-30])
    with pytest.raises(ModelError, match="not a whole nnpackage"):
        load(tmp_path)
