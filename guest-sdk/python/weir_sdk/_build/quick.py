"""A quick build: a base that is kept, and the project's own code as an overlay that `init` runs.

`_guest/overlay.py` is the other side.
"""

import json
from collections.abc import Callable
from importlib.util import decode_source
from pathlib import Path

from . import component
from .inputs import Inputs, digest

_ENTRY = """\
from weir_sdk._guest import overlay
from weir_sdk._guest.{guest} import *

class WitWorld(overlay.Exports, Exports):
    load = staticmethod(load)

# On a line of their own: a traceback quotes the call, and componentize-py cuts a long one.
imports = {required!r}, {loaded!r}, {clients!r}
overlay.prepare(*imports)
"""
# Two, so that taking back an import needs no new base.
_BASES_KEPT = 2


def base(
    folder: Path,
    inputs: Inputs,
    toolchain: dict[str, bytes],
    guest: str,
    clients: list[str],
    componentize: Callable[[str], bytes],
) -> bytes:
    # Not the imports' lines, which only an error needs.
    modules = json.dumps([guest, sorted({it.module for it in inputs.required}), inputs.loaded])
    kept = folder / f"base-{digest(toolchain, inputs.packages, {'modules': modules.encode()})}.wasm"
    if not kept.exists():
        required = [(it.module, it.file, it.line) for it in inputs.required]
        entry = _ENTRY.format(guest=guest, required=required, loaded=inputs.loaded, clients=clients)
        component.write(kept, componentize(entry))
    kept.touch()
    for old in sorted(folder.glob("base-*.wasm"), key=lambda path: path.stat().st_mtime)[:-_BASES_KEPT]:
        old.unlink(missing_ok=True)
    return kept.read_bytes()


def overlay(main: str, inputs: Inputs) -> str:
    files = {name: decode_source(text) for name, text in sorted(inputs.code.items())}
    return json.dumps({"main": main, "files": files})
