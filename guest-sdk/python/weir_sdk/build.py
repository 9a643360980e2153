"""Makes a component of a plugin: `python -m weir_sdk.build plugin.py --out plugin.wasm`."""

import argparse
import importlib
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from ._clients import PATCHED_EARLY
from ._plugin import Plugin

SDK = Path(__file__).resolve().parent
ENTRY = """\
from weir_sdk._guest.{guest} import *

class WitWorld(Exports):
    plugin = load({module!r}, {clients!r})
"""
# The module of `_guest` that serves each world.
GUESTS = {"handler": "handler", "stepped-handler": "stepped", "policy": "policy"}
# A custom section. By it `weir check` knows that `batch` gains the handler nothing.
ONE_AT_A_TIME = b"\x00\x13\x12weir-one-at-a-time"


class BuildError(Exception):
    pass


def build(source: Path, out: Path, wit: Path) -> None:
    if not source.is_file():
        raise BuildError(f"{source} does not exist")
    tool = shutil.which("componentize-py", path=sysconfig.get_path("scripts"))
    if tool is None:
        raise BuildError(
            f"componentize-py is missing; run `{sys.executable} -m pip install -r requirements.txt`"
        )
    source, plugin = source.resolve(), _plugin_in(source)
    world = "policy" if plugin.kind == "policy" else "stepped-handler" if plugin.is_async else "handler"
    clients = [name for name in PATCHED_EARLY if name in sys.modules]
    entry = ENTRY.format(guest=GUESTS[world], module=source.stem, clients=clients)
    out.parent.mkdir(parents=True, exist_ok=True)
    # Beside `out`, so that a host which watches it never sees half a file.
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=".weir-build-") as scratch:
        Path(scratch, "weir_entry.py").write_text(entry)
        # A copy, since componentize-py leaves bytecode beside all that it imports.
        shutil.copytree(SDK, Path(scratch, "weir_sdk"), ignore=shutil.ignore_patterns("__pycache__"))
        folders = [scratch, source.parent, sysconfig.get_path("purelib")]
        built = Path(scratch, "plugin.wasm")
        command = [tool, "--quiet", f"--wit-path={wit}", f"--world={world}", "componentize", "weir_entry"]
        command += [f"--output={built}", *(f"--python-path={folder}" for folder in folders)]
        if subprocess.run(command, check=False).returncode != 0:
            raise BuildError("componentize-py failed. A package with native code cannot be part of a plugin")
        if plugin.kind == "handler":
            with built.open("ab") as component:
                component.write(ONE_AT_A_TIME)
        os.replace(built, out)


def _plugin_in(source: Path) -> Plugin:
    """Importing the plugin natively also shows its mistakes sooner, and with Python's own traceback."""
    if source.stem in sys.stdlib_module_names:
        raise BuildError(f"{source} has the name of a standard module; rename it")
    sys.path.insert(0, str(source.resolve().parent))
    module = importlib.import_module(source.stem)
    try:
        return Plugin.within(module)
    except LookupError as error:
        raise BuildError(error) from None


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m weir_sdk.build", description="Builds a Weir plugin.")
    parser.add_argument("source", type=Path, nargs="?", default="plugin.py", help="default: plugin.py")
    parser.add_argument("--out", type=Path, default="plugin.wasm", help="default: plugin.wasm")
    parser.add_argument("--wit", type=Path, default=SDK / "wit", help="default: the SDK's copy")
    args = parser.parse_args()
    try:
        build(args.source, args.out, args.wit)
    except BuildError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
