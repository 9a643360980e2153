"""Makes a component of a plugin: `python -m weir_sdk.build plugin.py --out plugin.wasm`."""

import argparse
import sys
import sysconfig
from functools import partial
from pathlib import Path

from ._build import SDK, BuildError, component, explain, inputs, quick
from ._clients import PATCHED_EARLY

ENTRY = """\
from weir_sdk._guest.{guest} import *

class WitWorld(Exports):
    plugin = load({module!r}, {clients!r})
"""
# The module of `_guest` that serves each world.
GUESTS = {"handler": "handler", "stepped-handler": "stepped", "policy": "policy"}


def build(source: Path, out: Path, wit: Path, bases: Path | None = None) -> None:
    """With `bases`, a folder to keep them in, the build is quick if it can be."""
    if not source.is_file():
        raise BuildError(f"{source} does not exist")
    toolchain = component.toolchain(wit)
    source = source.resolve()
    folders = inputs.Folders(source.parent, Path(sysconfig.get_path("purelib")).absolute())
    try:
        found = inputs.read(source, folders)
    except BuildError:
        raise
    except (Exception, SystemExit) as error:
        raise BuildError(explain.import_failure(error, folders)) from None
    plugin = found.plugin
    world = "policy" if plugin.kind == "policy" else "stepped-handler" if plugin.is_async else "handler"
    clients = [name for name in PATCHED_EARLY if name in sys.modules]
    componentize = partial(component.componentize, world=world, wit=wit, folders=folders)

    if bases and not found.why_full:
        built = quick.base(bases, found, toolchain, GUESTS[world], clients, componentize)
        built += component.section("weir-overlay", quick.overlay(source.stem, found))
    else:
        if bases:
            print(f"note: this is a full build, because {found.why_full}", file=sys.stderr)
        built = componentize(ENTRY.format(guest=GUESTS[world], module=source.stem, clients=clients))
    # No two snapshots have the same bytes, so only this tells the host that the source is unchanged.
    hashed = toolchain, {"main": source.stem.encode()}, found.code, found.data, found.packages
    built += component.section("weir-source", inputs.digest(*hashed))
    if plugin.kind == "handler":
        # By it `weir check` knows that `batch` gains the handler nothing.
        built += component.section("weir-one-at-a-time")
    component.write(out, built)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m weir_sdk.build", description="Builds a Weir plugin.")
    parser.add_argument("source", type=Path, nargs="?", default="plugin.py", help="default: plugin.py")
    parser.add_argument("--out", type=Path, default="plugin.wasm", help="default: plugin.wasm")
    parser.add_argument("--wit", type=Path, default=SDK / "wit", help="default: the SDK's copy")
    parser.add_argument("--quick", type=Path, metavar="DIR", help="reuse the interpreter that is kept in DIR")
    args = parser.parse_args()
    try:
        build(args.source, args.out, args.wit, args.quick)
    except BuildError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
