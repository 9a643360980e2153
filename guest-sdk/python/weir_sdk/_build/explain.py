"""Says in a few lines why a build failed: the cause, the package that met it, and the user's line."""

import re
import sys
import traceback
from dataclasses import dataclass
from pathlib import Path

from .inputs import Folders

_FRAME = re.compile(r'^ *File "(.+)", line (\d+)', re.MULTILINE)
_EXCEPTION = re.compile(r"^([\w.]+)(?:: (.*))?$", re.MULTILINE)
# What the interpreter says of a native module that fits any version of Python.
_NO_LIBRARY = "library not found"
_TRACEBACK = "Traceback (most recent call last):"
_MISSING = re.compile(r"No module named '([\w.]+)'")
_MISSING_NAME = re.compile(r"cannot import name '(\w+)' from (?:partially initialized module )?'([\w.]+)'")
_LINES_KEPT = 8


@dataclass(frozen=True)
class _Raised:
    kind: str
    text: str
    frames: list[tuple[Path, int]]
    """Outermost first."""


def import_failure(error: BaseException, folders: Folders) -> str:
    """For an exception from the native import of the plugin."""
    chain: list[_Raised] = []
    current: BaseException | None = error
    while current and len(chain) < _LINES_KEPT:
        frames = [(Path(it.f_code.co_filename), line) for it, line in traceback.walk_tb(current.__traceback__)]
        text = str(current)
        if isinstance(current, SyntaxError) and current.filename:
            frames.append((Path(current.filename), current.lineno or 0))
            text = current.msg
        chain.append(_Raised(type(current).__name__, text, frames))
        current = current.__cause__ or current.__context__
    return _explain(chain, folders)


def tool_failure(output: str, status: int, folders: Folders) -> str:
    """For what componentize-py printed. Its own traceback comes first, and quotes the interpreter's."""
    output = output.partition("\nStack backtrace:")[0]
    # The traceback is cut at 10 kB, and the exception is repeated after it.
    quoted, _, cause = output.partition("\nCaused by:\n")
    texts = f"{quoted}\n{cause.strip()}".split(_TRACEBACK)[1:]
    chain = [raised for text in reversed(texts) if (raised := _parse(text, folders))]
    if chain:
        return _explain(chain, folders)
    if status < 0:
        return f"componentize-py was ended by signal {-status}; the machine may be out of memory"
    # Without the frames of its own traceback.
    said = re.sub(r"(?s)Traceback .*?\nAssertionError: ", "", output, count=1)
    lines = [line.strip() for line in said.splitlines() if line.strip()]
    return "\n  ".join(["componentize-py failed:", *lines[-_LINES_KEPT:]])


def _parse(text: str, folders: Folders) -> _Raised | None:
    mounts = {"/1/": folders.project, "/2/": folders.packages}
    frames = _FRAME.findall(text)
    exception = _EXCEPTION.search(text)
    if not exception or not any(re.match(r"/(\d|python)/", file) for file, _ in frames):
        return None
    places = [(mounts[it[:3]] / it[3:] if it[:3] in mounts else Path(it), int(line)) for it, line in frames]
    return _Raised(exception[1], exception[2] or "", places)


def _explain(chain: list[_Raised], folders: Folders) -> str:
    """`chain` has the last exception first. A package may hide a failed import behind an error of its own."""
    last = chain[0]
    for raised in chain:
        if cause := _failed_import(raised, folders):
            break
        if not last.kind.endswith(("ImportError", "NotFoundError")):
            break
    if cause is None:
        raised = last
        cause = f"the plugin fails as it is imported: {last.kind}: {last.text.strip()}".removesuffix(": ")
    lines = cause.splitlines()[:_LINES_KEPT]
    installed = [f"{name}:{line}" for path, line in raised.frames if (name := folders.installed(path))]
    own = [f"{name}:{line}" for path, line in last.frames if (name := folders.own(path))]
    lines += [f"at {place}" for place in installed[-1:] + own[::-1][:_LINES_KEPT]]
    return "\n  ".join(lines)


def _failed_import(raised: _Raised, folders: Folders) -> str | None:
    installed = [name for path, _ in raised.frames if (name := folders.installed(path))]
    package = installed[-1].partition("/")[0].removesuffix(".py") if installed else None
    importer = f"the package `{package}`" if package else "the plugin"
    if raised.text == _NO_LIBRARY:
        return f"{importer} needs native code; a plugin can use only pure Python"
    if missing := _MISSING.match(raised.text):
        module = missing[1]
    elif missing := _MISSING_NAME.match(raised.text):
        # A folder of type stubs may have a native module's name, and is then imported in its place.
        module = missing[2] if _is_native(missing[2], folders) else f"{missing[2]}.{missing[1]}"
    else:
        return None
    if _is_native(module, folders):
        return f"{importer} needs `{module}`, which is native code; a plugin can use only pure Python"
    if missing.re is _MISSING_NAME:
        return None
    if module.partition(".")[0] in sys.stdlib_module_names:
        # `bz2` is there, and its part in C, `_bz2`, is not.
        name = module
        for path, _ in reversed(raised.frames):
            if not path.is_relative_to("/python") or path.parts[2] == "importlib":
                break
            name = ".".join(path.with_suffix("").parts[2:]).removesuffix(".__init__")
        return f"{importer} imports `{name}`, a standard module that Python lacks in WebAssembly"
    return (
        f"{importer} imports `{module}`, which is not installed\n"
        f"add its package to requirements.txt, and run `{sys.executable} -m pip install -r requirements.txt`"
    )


def _is_native(module: str, folders: Folders) -> bool:
    stem = module.replace(".", "/")
    found = (path for root in (folders.project, folders.packages) for path in root.glob(f"{stem}.*"))
    return any(path.suffix in (".so", ".pyd") for path in found)
