"""The base of a quick build. It holds what the project imports, and gets the project's code in `init`."""

import contextlib
import gc
import importlib
import json
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

from componentize_py_types import Err

from .._failure import report
from .._plugin import Plugin
from . import common

# Where a full build has the project, so that stacks are the same.
_PROJECT = "/1/"
# The standard library imports these inside functions that a top level often calls.
_LATE_IMPORTS = ("annotationlib", "copy", "heapq", "string", "warnings", "weakref")


class Exports(common.CommonExports):
    load: Callable[[str, Sequence[str]], Plugin]

    def init(self, settings: str) -> None:
        match json.loads(settings):
            case [str(overlay), str(given)]:
                self.plugin = self._run(**json.loads(overlay))
                super().init(given)
            case _:
                raise Err(
                    "this is a quick build, and the host did not pass its code; build it without --quick"
                )

    def _run(self, main: str, files: dict[str, str]) -> Plugin:
        importer = _Importer(files)
        # After the built-in and frozen modules, as the project's folder is in a full build.
        sys.meta_path.insert(-1, importer)
        try:
            return self.load(main, ())
        except (Exception, SystemExit) as error:
            advice = "; build it without --quick" if isinstance(error, ImportError | OSError) else ""
            reason = f"the quick build fails as it is imported{advice}: {report(error).reason}"
            raise Err(common.encodable(reason)) from None
        finally:
            # A full build cannot import later either.
            sys.meta_path.remove(importer)


class _Importer:
    def __init__(self, files: dict[str, str]) -> None:
        self.files = files

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        stem = name.replace(".", "/")
        file = next((file for file in (f"{stem}/__init__.py", f"{stem}.py") if file in self.files), None)
        is_package = file != f"{stem}.py"
        if file is None:
            is_namespace = any(other.startswith(f"{stem}/") for other in self.files)
            return ModuleSpec(name, None, is_package=True) if is_namespace else None
        spec = ModuleSpec(name, self, origin=_PROJECT + file, is_package=is_package)  # type: ignore[arg-type]
        spec.has_location = True
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        """Python's own kind will do."""

    def exec_module(self, module: ModuleType) -> None:
        file = str(module.__file__)
        exec(compile(self.files[file.removeprefix(_PROJECT)], file, "exec", dont_inherit=True), vars(module))


def prepare(required: Sequence[tuple[str, str, int]], loaded: Sequence[str], clients: Sequence[str]) -> None:
    """Runs while the base is built. The project's code must not, or its effects would outlive an edit."""
    common.import_clients(clients)
    for module, file, line in required:
        # If it fails, the traceback has the project's line.
        exec(compile("\n" * (line - 1) + f"import {module}", _PROJECT + file, "exec"), {})
    for module in (*loaded, *_LATE_IMPORTS):
        # Another Python on another system has loaded these.
        with contextlib.suppress(Exception):
            importlib.import_module(module)
    common.import_late()
    gc.freeze()
