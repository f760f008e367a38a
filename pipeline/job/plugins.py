"""Users' own modules: found and read once by the driver, and imported everywhere from that same text."""

import ast
import functools
import importlib
import importlib.abc
import importlib.util
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from pipeline.errors import JobRefused, cause_of
from pipeline.job.given import GivenFunction

_RESERVED = frozenset({"interpreter", "pipeline", *sys.stdlib_module_names})


class ModuleText(NamedTuple):
    file: Path
    text: bytes

    @property
    def is_package(self) -> bool:
        return self.file.name == "__init__.py"


@dataclass(frozen=True)
class Plugins:
    names: Sequence[str] = ()
    sources: Mapping[str, ModuleText] = field(default_factory=dict)
    """The named modules and the neighbours that they import. Installed packages are left to each node."""

    def load(self) -> None:
        _importer.serve(self.sources)
        for name in self.names:
            _imported(name)


def gather_plugins(references: Iterable[str], folders: Sequence[Path]) -> Plugins:
    """Reads, but does not run, the modules that are named."""
    names = []
    sources = dict[str, ModuleText]()
    for reference in references:
        names.append(_module_of(portable(reference)))
        if root := _root_of(_module_of(reference), folders):
            _gather(names[-1], root, sources)
    return Plugins(list(dict.fromkeys(names)), sources)


def portable(reference: str) -> str:
    """`some/folder/module.py:function` as `module:function`."""
    module = _module_of(reference)
    return Path(module).stem + reference[len(module) :] if module.endswith(".py") else reference


def find_function(reference: str) -> Callable[..., Any]:
    if isinstance(reference, GivenFunction):
        return reference.function
    module, _, name = portable(reference).partition(":")
    if not name:
        raise JobRefused(f"{reference!r} names no function; write it as module:function")
    function = functools.reduce(lambda owner, part: getattr(owner, part, None), name.split("."), _imported(module))
    if not callable(function):
        raise JobRefused(f"the module {module!r} has no function {name!r}")
    return function  # type: ignore[no-any-return]


def _module_of(reference: str) -> str:
    return reference if reference.endswith(".py") else reference.rpartition(":")[0] or reference


def _imported(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except (Exception, SystemExit) as error:
        missing = isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}.")
        why = "it is neither installed, nor in the current folder, nor beside the job file"
        raise JobRefused(f"cannot import {name!r}: {why if missing else cause_of(error)}") from error


def _root_of(module: str, folders: Sequence[Path]) -> Path | None:
    """The folder that the module is imported from, unless it is installed."""
    if module.endswith(".py"):
        file = next((path for folder in folders if (path := folder / Path(module).expanduser()).is_file()), None)
        if file is None:
            raise JobRefused(f"there is no file {module} in {' or '.join(map(str, folders))}")
        if file.stem in _RESERVED or "." in file.stem:
            raise JobRefused(f"{module} cannot be imported under the name {file.stem!r}; rename the file")
        return file.parent
    search = [Path(entry).absolute() for entry in sys.path if not entry.endswith(("site-packages", "dist-packages"))]
    return next((folder for folder in [*folders, *search] if _file_of(module, folder)), None)


def _file_of(name: str, root: Path) -> Path | None:
    if name.partition(".")[0] in _RESERVED or not all(name.split(".")):
        return None
    base = root.joinpath(*name.split("."))
    return next((file for file in (base / "__init__.py", base.with_suffix(".py")) if file.is_file()), None)


def _gather(name: str, root: Path, sources: dict[str, ModuleText]) -> None:
    if name in sources or (file := _file_of(name, root)) is None:
        return
    try:
        source = sources[name] = ModuleText(file, file.read_bytes())
        imported = list(_imports(ast.parse(source.text, file), name if source.is_package else name.rpartition(".")[0]))
    except (OSError, SyntaxError, ValueError) as error:
        raise JobRefused(f"cannot read {file}: {cause_of(error)}") from error
    while name := name.rpartition(".")[0]:
        _gather(name, root, sources)
        sources.setdefault(name, ModuleText(root.joinpath(*name.split("."), "__init__.py"), b""))
    for other in imported:
        _gather(other, root, sources)


def _imports(tree: ast.AST, package: str) -> Iterator[str]:
    """Every name that may be a module which the tree imports."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= len(package.split(".")) * bool(package):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (module, *(f"{module}.{alias.name}" for alias in node.names))


class _Importer(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self) -> None:
        self._sources: Mapping[str, ModuleText] = {}

    def serve(self, sources: Mapping[str, ModuleText]) -> None:
        if sources != self._sources:
            # An earlier job of this process may have had other text under the same names.
            for name in self._sources:
                if getattr(sys.modules.get(name), "__loader__", None) is self:
                    del sys.modules[name]
        self._sources = sources
        for name, source in sources.items():
            other = getattr(sys.modules.get(name), "__file__", None)
            if other and Path(other).resolve() != source.file.resolve():
                raise JobRefused(f"{source.file} has the name of the module {other}, which is in use; rename it")
        if sources and self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if (source := self._sources.get(name)) is None:
            return None
        folders = [str(source.file.parent)] if source.is_package else None
        return importlib.util.spec_from_file_location(
            name, source.file, loader=self, submodule_search_locations=folders
        )

    def exec_module(self, module: ModuleType) -> None:
        source = self._sources[module.__name__]
        exec(compile(source.text, source.file, "exec"), vars(module))


_importer = _Importer()
