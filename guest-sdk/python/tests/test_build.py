"""What the builder learns of a project, and says of a failure. No test here builds a component."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from weir_sdk._build import SDK, component, explain
from weir_sdk._build.inputs import Folders

FOLDERS = Folders(Path("/work/orders"), Path("/work/orders/.venv/site-packages"))
# From componentize-py 0.25.1, with fewer lines of its own backtrace.
FASTAVRO = """\
Traceback (most recent call last):
  File "/work/orders/.venv/bin/componentize-py", line 8, in <module>
    sys.exit(script())
             ^^^^^^^^
AssertionError: Traceback (most recent call last):
  File "/2/fastavro/read.py", line 2, in <module>
    from . import _read
ImportError: cannot import name '_read' from partially initialized module 'fastavro' (/2/fastavro/__init__.py)

During handling of the above exception, another exception occurred:

Traceback (most recent call last):
  File "/0/weir_sdk/_guest/common.py", line 74, in load
    module = importlib.import_module(name)
  File "/python/importlib/__init__.py", line 88, in import_module
    return _bootstrap._gcd_import(name[level:], package, level)
  File "/1/plugin.py", line 2, in <module>
    import fastavro
  File "/2/fastavro/__init__.py", line 47, in <module>
    import fastavro.read
  File "/2/fastavro/_read_py.py", line 7, in <module>
    import bz2
  File "/python/bz2.py", line 17, in <module>
    from _bz2 import BZ2Compressor, BZ2Decompressor
ModuleNotFoundError: No module named '_bz2'


Caused by:
    ModuleNotFoundError: No module named '_bz2'

Stack backtrace:
   0: <anyhow::Error>::msg::<alloc::string::String>
   1: anyhow::__private::format_err
"""
CUT_SHORT = """\
AssertionError: Traceback (most recent call last):
  File "/1/plugin.py", line 9, in <module>
    import crypt_thing
  File "/2/crypt_thing/core.py", line 3, in <module>
    ~~~~~~~~~~~~~~~^^^^^^

Caused by:
    ImportError: library not found
"""
HANDLER = "\nfrom weir_sdk import Done, handler\n@handler\ndef handle(message): return Done()\n"
READ = """
import json, sys
from pathlib import Path
from weir_sdk._build import explain, inputs
folders = inputs.Folders(Path.cwd(), Path.cwd() / "site")
sys.path.append(str(folders.packages))
try:
    found = inputs.read(Path.cwd() / "plugin.py", folders)
except Exception as error:
    print(json.dumps({"error": explain.import_failure(error, folders)}))
else:
    print(json.dumps({
        "digest": inputs.digest(found.code, found.data, found.packages),
        "code": sorted(found.code),
        "required": [it.module for it in found.required],
        "why_full": found.why_full,
    }))
"""
PROJECT = {
    "plugin.py": "import sys, rates\nfrom shop import cart\nif sys.platform == 'wasi': import other"
    + HANDLER,
    "shop/cart.py": "from . import tax\ntry: import ssl\nexcept ImportError: pass",
    "shop/tax.py": "",
    "other.py": "",
    "test_plugin.py": "",
    "site/rates/__init__.py": "import pkgutil\nTABLE = pkgutil.get_data('rates', 'table.txt')",
    "site/rates/table.txt": "1",
}


def read(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    env = os.environ | {"PYTHONPATH": str(SDK.parent)}
    return json.loads(subprocess.check_output([sys.executable, "-B", "-c", READ], cwd=folder, env=env))


def test_a_missing_standard_module_is_named_with_its_importer_and_the_users_line():
    assert explain.tool_failure(FASTAVRO, 1, FOLDERS).splitlines() == [
        "the package `fastavro` imports `bz2`, a standard module that Python lacks in WebAssembly",
        "  at fastavro/_read_py.py:7",
        "  at plugin.py:2",
    ]


def test_a_traceback_that_was_cut_short_still_gives_its_cause():
    assert explain.tool_failure(CUT_SHORT, 1, FOLDERS).startswith(
        "the package `crypt_thing` needs native code"
    )


def test_a_failure_of_the_tool_itself_is_quoted():
    output = (
        FASTAVRO.partition("AssertionError")[0] + "AssertionError: no world `x`\n\nStack backtrace:\n 0: f"
    )
    assert explain.tool_failure(output, 1, FOLDERS) == "componentize-py failed:\n  no world `x`"
    assert "signal 9" in explain.tool_failure("", -9, FOLDERS)


@pytest.mark.parametrize(
    ("plugin", "words"),
    [
        ("import fast", "the package `fast` needs `fast._core`, which is native code"),
        ("import absent", "the plugin imports `absent`, which is not installed"),
        ("{}['rate']", "the plugin fails as it is imported: KeyError: 'rate'"),
        ("def (", "the plugin fails as it is imported: SyntaxError"),
        ("try: import absent\nexcept ImportError: 1 / 0", "the plugin fails as it is imported: ZeroDivision"),
    ],
)
def test_a_failed_import_is_explained(tmp_path, plugin, words):
    package = {"site/fast/__init__.py": "from . import _core", "site/fast/_core.abi3.so": ""}
    error = read(tmp_path, package | {"plugin.py": plugin})["error"]
    assert error.startswith(words)
    assert error.endswith(f"at plugin.py:{len(plugin.splitlines())}")


def test_the_inputs_are_what_the_component_may_import(tmp_path):
    found = read(tmp_path, PROJECT)
    assert found["code"] == ["other.py", "plugin.py", "shop/cart.py", "shop/tax.py"]
    assert found["required"] == ["sys", "rates"]
    assert found["why_full"] is None


def test_the_digest_follows_the_inputs_and_not_the_folder(tmp_path):
    first = read(tmp_path / "first", PROJECT)["digest"]
    assert read(tmp_path / "same", PROJECT | {"test_plugin.py": "pass"})["digest"] == first
    for index, name in enumerate(["shop/tax.py", "site/rates/__init__.py", "site/rates/table.txt"]):
        assert read(tmp_path / str(index), PROJECT | {name: "2"})["digest"] != first


def test_a_data_file_is_an_input_and_rules_out_a_quick_build(tmp_path):
    plugin = {"plugin.py": "import pathlib\npathlib.Path(__file__).with_name('a.txt').read_text()" + HANDLER}
    first, second = (read(tmp_path / text, plugin | {"a.txt": text}) for text in "12")
    assert first["why_full"] == "plugin.py reads a.txt as it is imported"
    assert first["digest"] != second["digest"]


def test_a_package_that_imports_the_projects_code_rules_out_a_quick_build(tmp_path):
    found = read(tmp_path, PROJECT | {"site/rates/__init__.py": "import other"})
    assert found["why_full"] == "rates/__init__.py imports the project's other.py"


def test_code_that_is_loaded_by_its_path_is_an_input_and_rules_out_a_quick_build(tmp_path):
    load = """from importlib import util
spec = util.spec_from_file_location("rules", __file__.replace("plugin.py", "a.py"))
spec.loader.exec_module(util.module_from_spec(spec))"""
    first, second = (read(tmp_path / text, {"plugin.py": load + HANDLER, "a.py": text}) for text in "12")
    assert first["why_full"] == "a.py is run without an import"
    assert first["digest"] != second["digest"]


def test_a_section_has_its_length_in_leb128():
    assert component.section("weir-one-at-a-time") == b"\x00\x13\x12weir-one-at-a-time"
    assert component.section("a", "x" * 298)[:5] == b"\x00\xac\x02\x01a"
