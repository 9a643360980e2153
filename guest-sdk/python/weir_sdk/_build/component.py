"""Runs componentize-py, and writes a component with the custom sections that Weir reads."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from importlib import metadata
from pathlib import Path

from . import SDK, BuildError, explain
from .inputs import Folders, contents


def toolchain(wit: Path) -> dict[str, bytes]:
    """What every component is made of."""
    _tool()
    version = {"componentize-py": metadata.version("componentize-py").encode()}
    return version | contents(SDK, "*.py") | contents(wit, "*.wit")


def componentize(entry: str, world: str, wit: Path, folders: Folders) -> bytes:
    """Runs the module `entry` in the interpreter, and takes a snapshot."""
    with tempfile.TemporaryDirectory(prefix="weir-build-") as scratch:
        Path(scratch, "weir_entry.py").write_text(entry, encoding="utf-8")
        # A copy, since componentize-py leaves bytecode beside all that it imports.
        shutil.copytree(SDK, Path(scratch, "weir_sdk"), ignore=shutil.ignore_patterns("__pycache__"))
        built = Path(scratch, "plugin.wasm")
        command = [_tool(), "--quiet", f"--wit-path={wit}", f"--world={world}", "componentize", "weir_entry"]
        # The interpreter sees them as /0, /1 and /2.
        command += [f"--python-path={folder}" for folder in (scratch, folders.project, folders.packages)]
        command.append(f"--output={built}")
        # Unless it is told of a virtual environment, it adds the packages of the `python3` on the PATH.
        env = os.environ | ({"VIRTUAL_ENV": sys.prefix} if sys.prefix != sys.base_prefix else {})
        ran = subprocess.run(command, check=False, env=env, stderr=subprocess.PIPE, text=True, errors="replace")
        if ran.returncode != 0:
            raise BuildError(explain.tool_failure(ran.stderr, ran.returncode, folders))
        sys.stderr.write(ran.stderr)
        return built.read_bytes()


def section(name: str, content: str = "") -> bytes:
    body = _sized(name.encode()) + content.encode()
    return b"\0" + _sized(body)


def write(out: Path, component: bytes) -> None:
    """A host that watches `out` never sees half a file."""
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=".weir-build-") as scratch:
        partial = Path(scratch, out.name)
        partial.write_bytes(component)
        os.replace(partial, out)


def _sized(data: bytes) -> bytes:
    """After its length in LEB128."""
    length, prefix = len(data), bytearray()
    while length >= 0x80:
        prefix.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*prefix, length]) + data


def _tool() -> str:
    tool = shutil.which("componentize-py", path=sysconfig.get_path("scripts"))
    if tool is None:
        raise BuildError(f"componentize-py is missing; run `{sys.executable} -m pip install -r requirements.txt`")
    return tool
