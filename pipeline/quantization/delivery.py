"""Moves a quantized model into its place. It never loses a good file, and never leaves the proof of a replaced one."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pipeline.errors import JobRefused, cause_of
from pipeline.job.quantize_options import QuantizeOptions
from pipeline.quantization.split import CHOICE
from pipeline.results.layout import FOLDERS, PLAN, SUMMARY, is_ours
from pipeline.storage.location import below, folder_and_name, is_uri
from pipeline.storage.store import DRAFTS, Store

_ATTEMPT = "attempt"


class Delivery:
    """A model that misses its goals replaces no file. It goes to `attempt/` in the proof's folder."""

    def __init__(self, options: QuantizeOptions, out: str) -> None:
        self._options = options
        self._out = out
        self._folder = Store(folder_and_name(options.output)[0])
        self._name = options.file_name
        self._attempt = below(out, _ATTEMPT)
        try:
            exists = self._folder.exists(self._name)
            self._old_digest = hashlib.sha256(self._folder.read(self._name)).hexdigest() if exists else None
        except OSError as error:
            raise JobRefused(f"cannot write {options.output}: {cause_of(error)}") from error
        keeps_proof = self._old_digest is not None and _proved_digest(out) == self._old_digest
        self.proof_folder = self._attempt if keeps_proof else out
        """Where the proof is made. That of the present file stays until a new model has passed."""
        self._is_accepted = False

    def deliver(self, model: Path, recipe: str | None, *, has_passed: bool) -> tuple[str, str | None]:
        """Returns where the model is now, and where its recipe is, if it has one."""
        self._is_accepted = has_passed or self._old_digest is None
        try:
            return self._accept(model, recipe) if self._is_accepted else self._set_aside(model, recipe)
        except OSError as error:
            raise JobRefused(f"cannot write {self._options.output}: {cause_of(error)}") from error

    def settle_proof(self) -> str:
        """After the proof is written. Returns its folder."""
        if not self._is_accepted or self.proof_folder == self._out:
            return self.proof_folder
        _delete_proof(self._out)
        store = Store(self._out)
        for name in sorted(_files_of_proof(Store(self._attempt)), key=lambda name: name == SUMMARY):
            store.move(f"{_ATTEMPT}/{name}", name)
        _remove_if_empty(self._attempt)
        return self._out

    def _accept(self, model: Path, recipe: str | None) -> tuple[str, str | None]:
        digest = _digest_of(model)
        for folder in {self._out, self._options.proof_folder, self._attempt}:
            if _proved_digest(folder) not in (None, digest):
                _delete_proof(folder)
        self._folder.write(self._name, model.read_bytes())
        _remove_if_empty(self._folder.location, [DRAFTS])
        with suppress(OSError, ValueError):
            Store(self._attempt).delete(self._name)
            _remove_if_empty(self._attempt)
        if recipe is None:
            return self._options.output, None
        self._folder.put(folder_and_name(self._options.written_recipe)[1], recipe.encode())
        return self._options.output, self._options.written_recipe

    def _set_aside(self, model: Path, recipe: str | None) -> tuple[str, str | None]:
        if _proved_digest(self._attempt) not in (None, _digest_of(model)):
            _delete_proof(self._attempt)
        store = Store(self._attempt)
        store.put(self._name, model.read_bytes())
        if recipe is None:
            return store.location_of(self._name), None
        store.put(name := folder_and_name(self._options.written_recipe)[1], recipe.encode())
        return store.location_of(self._name), store.location_of(name)


def is_proof(store: Store) -> bool:
    """A proof is known by its choice of rows, even if it was interrupted."""
    with suppress(OSError, ValueError, TypeError, KeyError):
        return CHOICE in store.read_json(PLAN)["fingerprint"]["data"]
    return False


def _proved_digest(folder: str) -> str | None:
    """The digest of the model that the folder's proof is about. None without a complete proof."""
    with suppress(OSError, ValueError, TypeError, LookupError):
        store = Store(folder)
        if is_proof(store) and (summary := store.read_json(SUMMARY))["status"] == "complete":
            return str(summary["models"][1]["sha256"])
    return None


def _digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _files_of_proof(store: Store) -> list[str]:
    return list(filter(is_ours, [*store.files(), *(name for folder in FOLDERS for name in store.parts(folder))]))


def _delete_proof(folder: str) -> None:
    """The summary goes first and the plan last, so that what an interruption leaves is still known as ours."""
    store = Store(folder)
    for name in sorted(_files_of_proof(store), key=lambda name: (name != SUMMARY, name == PLAN)):
        store.delete(name)
    _remove_if_empty(folder)


def _remove_if_empty(folder: str, names: Sequence[str] = (*FOLDERS, DRAFTS, "")) -> None:
    for name in () if is_uri(folder) else names:
        with suppress(OSError):
            Path(folder, name).rmdir()
