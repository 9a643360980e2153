"""Imports the plugin natively, to learn what its component is made of.

The import sees what the component's will: no native code but the standard library's, and no time zones but
those of the package `tzdata`.
"""

import ast
import hashlib
import importlib
import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib import machinery
from pathlib import Path
from types import FrameType
from typing import Any

from .._plugin import Plugin
from . import SDK, BuildError

_STDLIB = Path(sysconfig.get_path("stdlib")).resolve()


@dataclass(frozen=True)
class Folders:
    """All that the component's import can read, besides the SDK and the standard library."""

    project: Path
    packages: Path

    def own(self, path: Path) -> str | None:
        """The file's name within the project, whose folder may hold the SDK and the packages too."""
        elsewhere = (SDK, self.packages, _STDLIB)
        if any(path.is_relative_to(folder) and not self.project.is_relative_to(folder) for folder in elsewhere):
            return None
        return _within(self.project, path)

    def installed(self, path: Path) -> str | None:
        return _within(self.packages, path)


@dataclass(frozen=True)
class Import:
    module: str
    file: str
    line: int


@dataclass(frozen=True)
class Inputs:
    plugin: Plugin
    code: dict[str, bytes]
    """The project's modules, by their file names."""
    data: dict[str, bytes]
    """The project's other files that the import read."""
    packages: dict[str, bytes]
    """The modules and data that it read of installed packages."""
    required: list[Import]
    """What the project's modules import from elsewhere, whatever happens."""
    loaded: list[str]
    """Every module from elsewhere that the import may have used."""
    why_full: str | None
    """Why a quick build would be wrong."""


def read(source: Path, folders: Folders) -> Inputs:
    """Once for each process. Raises whatever the plugin's top level does."""
    if source.stem in sys.stdlib_module_names:
        raise BuildError(f"{source.name} has the name of a standard module; rename it")
    _imitate_component(folders)
    before = set(sys.modules)
    with _Watch(folders) as watch:
        module = importlib.import_module(source.stem)
    try:
        plugin = Plugin.within(module)
    except LookupError as error:
        raise BuildError(error) from None

    code: dict[str, bytes] = {}
    packages: dict[str, bytes] = {}
    homes: dict[Path, str] = {}
    loaded, why_full = [], watch.why_full
    for name, imported in sorted(sys.modules.items()):
        is_new, file = name not in before, _file_of(imported)
        if is_new and file and (own := folders.own(file)):
            code[own] = file.read_bytes()
            if own not in _files_for(name):
                why_full = why_full or f"{own} is imported under another name, `{name}`"
        elif name.partition(".")[0] in sys.stdlib_module_names or (is_new and name.startswith("weir_sdk.")):
            # Also those from before: the plugin may have used them without a new import.
            loaded.append(name)
        elif is_new and file and file.is_file():
            # By its own name, since an editable package may be anywhere.
            packages[f"module {name}"] = file.read_bytes()
            homes[file.parent] = name
            loaded.append(name)
    _add_untaken_imports(code, folders)
    for own in sorted(watch.executed - set(code)):
        if (folders.project / own).is_file():
            watch.opened.add(folders.project / own)
            why_full = why_full or f"{own} is run without an import"
    data: dict[str, bytes] = {}
    for path in filter(Path.is_file, watch.opened):
        if own := folders.own(path):
            data[own] = path.read_bytes()
        elif installed := folders.installed(path):
            packages[installed] = path.read_bytes()
        elif home := next((folder for folder in path.parents if folder in homes), None):
            packages[f"beside {homes[home]}: {_within(home, path)}"] = path.read_bytes()
    required = [it for it in _unconditional_imports(source.name, code) if it.module in loaded]
    return Inputs(plugin, code, data, packages, required, loaded, why_full)


def digest(*groups: dict[str, bytes]) -> str:
    whole = hashlib.sha256()
    for index, group in enumerate(groups):
        for name, content in sorted(group.items()):
            whole.update(f"{index} {len(content)} {name}\0".encode(errors="surrogateescape") + content)
    return whole.hexdigest()


def contents(folder: Path, pattern: str) -> dict[str, bytes]:
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob(pattern)}


class _Watch:
    """Notes the files that are read while it is entered. An audit hook cannot be removed."""

    def __init__(self, folders: Folders) -> None:
        self.folders = folders
        self.opened: set[Path] = set()
        self.executed: set[str] = set()
        self.why_full: str | None = None
        self.is_on = False

    def __enter__(self) -> "_Watch":
        sys.addaudithook(self._note)
        self.is_on = True
        return self

    def __exit__(self, *_: object) -> None:
        self.is_on = False

    def _note(self, event: str, args: tuple[Any, ...]) -> None:
        if not self.is_on:
            return
        if event == "exec":
            self._note_code(Path(args[0].co_filename), sys._getframe(1))
        elif event in ("open", "os.listdir", "os.scandir") and isinstance(args[0], str | bytes | os.PathLike):
            self._note_file(Path(os.path.abspath(os.fsdecode(args[0]))), sys._getframe(1))

    def _note_code(self, path: Path, caller: FrameType) -> None:
        """A module that a package imports would become part of a quick build's base, and miss later edits."""
        if not (name := self.folders.own(path)):
            return
        self.executed.add(name)
        importer = _running_module(caller)
        if (package := self.folders.installed(importer)) and not importer.is_relative_to(SDK):
            self.why_full = self.why_full or f"{package} imports the project's {name}"

    def _note_file(self, path: Path, caller: FrameType) -> None:
        if _is_importing(caller):
            return
        self.opened.add(path)
        name = self.folders.own(path) or self.folders.installed(path)
        # What a package reads as it is imported is part of a quick build's base.
        if name and (reader := self.folders.own(_running_module(caller))):
            self.why_full = self.why_full or f"{reader} reads {name} as it is imported"


def _is_importing(frame: FrameType) -> bool:
    """Whether Python itself reads a module. `pkgutil.get_data` goes through the same loader."""
    return all(it and it.f_code.co_filename.startswith("<frozen importlib") for it in (frame, frame.f_back))


def _running_module(frame: FrameType) -> Path:
    while frame.f_back and (frame.f_code.co_name != "<module>" or frame.f_code.co_filename.startswith("<")):
        frame = frame.f_back
    return Path(frame.f_code.co_filename)


def _imitate_component(folders: Folders) -> None:
    pure = machinery.FileFinder.path_hook((machinery.SourceFileLoader, machinery.SOURCE_SUFFIXES))

    def finder(folder: str) -> Any:
        path = Path(folder).resolve()
        if not (folders.own(path) or folders.installed(path)):
            raise ImportError
        return pure(folder)

    sys.path_hooks.insert(0, finder)
    sys.path_importer_cache.clear()
    sys.path.insert(0, str(folders.project))
    os.environ["PYTHONTZPATH"] = ""


def _add_untaken_imports(code: dict[str, bytes], folders: Folders) -> None:
    """The component may take a branch that this import did not, such as one on `sys.platform`."""
    waiting = list(code)
    while waiting:
        importer = waiting.pop()
        for name, _ in _imports(importer, _top_level(ast.parse(code[importer]))):
            for file in _files_for(name):
                path = folders.project / file
                if file not in code and path.is_file() and folders.own(path):
                    code[file] = path.read_bytes()
                    waiting.append(file)


def _unconditional_imports(main: str, code: dict[str, bytes]) -> Iterator[Import]:
    reached = [main] if main in code else []
    for file in reached:
        for name, line in _imports(file, ast.parse(code[file]).body):
            reached += [other for other in _files_for(name) if other in code and other not in reached]
            yield Import(name, file, line)


def _top_level(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef | ast.expr):
            yield child
            yield from _top_level(child)


def _imports(file: str, nodes: Iterable[ast.AST]) -> Iterator[tuple[str, int]]:
    """Every name that may be a module's, with its line. In `from a.b import c`, those are three."""
    for node in nodes:
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        parent: list[str] = []
        if isinstance(node, ast.ImportFrom):
            parent = file.split("/")[: -node.level] if node.level else []
            parent += node.module.split(".") if node.module else []
        for alias in node.names:
            parts = parent + alias.name.split(".")
            yield from ((".".join(parts[: end + 1]), node.lineno) for end in range(len(parts)))


def _files_for(module: str) -> tuple[str, str]:
    stem = module.replace(".", "/")
    return f"{stem}/__init__.py", f"{stem}.py"


def _file_of(module: object) -> Path | None:
    # Not `getattr`, which makes a lazy module import more.
    try:
        file = object.__getattribute__(module, "__file__")
    except AttributeError:
        return None
    return Path(os.path.abspath(file)) if isinstance(file, str) else None


def _within(folder: Path, path: Path) -> str | None:
    return path.relative_to(folder).as_posix() if path.is_relative_to(folder) else None
