"""The list of checks agrees with their code, so no cached plan outlives a change to its inputs."""

import ast
import importlib
import re
from fnmatch import fnmatchcase

import lab
import pytest
from machine import script
from stand_ins import KNOWN

from tcprov import check_list
from tcprov.cache import keys, search_paths
from tcprov.engine import run_checks
from tcprov.model import Request
from tcprov.options.declared import Options

SOURCE = lab.ROOT / "src"
DECLARED = sorted({name for check in check_list.ALL for name in check.variables})
PROGRAMS = sorted({name for c in check_list.for_this_system(check_list.ALL) for name in c.programs})
# The key covers these by what they resolve to, or by the GPUs that they select.
COVERED_OTHERWISE = (*search_paths.VARIABLES, "CUDA_VISIBLE_DEVICES")
ENVIRONMENT = re.compile(r"(.*\.)?(environ|context\.env)")


def variables_read_by(path):
    """Yield each name that the file looks up in the user's environment, where it is a constant."""
    name = ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__")
    constants = vars(importlib.import_module(name))
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith(".get"):
            owner, key = node.func.value, node.args[0]
        elif isinstance(node, ast.Subscript):
            owner, key = node.value, node.slice
        elif isinstance(node, ast.Compare):
            owner, key = node.comparators[0], node.left
        else:
            continue
        if ENVIRONMENT.fullmatch(ast.unparse(owner)):
            value = key.value if isinstance(key, ast.Constant) else constants.get(ast.unparse(key))
            yield from filter(None, [value])


def test_every_variable_that_a_check_reads_is_declared():
    files = (SOURCE / "tcprov/checks").rglob("*.py")
    read = {name for path in files for name in variables_read_by(path)}
    assert {"CC", "TRITON_LIBDEVICE_PATH"} <= read
    patterns = [*DECLARED, *COVERED_OTHERWISE]
    assert [name for name in read if not any(fnmatchcase(name, p) for p in patterns)] == []


def key_of(environ):
    return keys.key(Request(Options(nvcc=True), environ), None)


@pytest.mark.parametrize("variable", DECLARED)
def test_a_declared_variable_changes_the_key(variable):
    assert key_of({variable.replace("*", "_PATH"): "1"}) != key_of({}) == key_of({"EDITOR": "vi"})


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_declared_program_changes_the_key(tmp_path, program):
    environ = {"PATH": str(tmp_path), "CC": "mine", "CXX": "ccache mine"}
    before = key_of(environ)
    script(tmp_path / "unrelated", "")
    assert key_of(environ) == before
    script(tmp_path / ("mine" if program.startswith("$") else program), "")
    assert key_of(environ) != before


def test_every_entry_names_a_function():
    for check in check_list.ALL:
        module, _, function = check.function.rpartition(".")
        assert callable(getattr(importlib.import_module(f"tcprov.checks.{module}"), function))


def test_every_tool_of_the_manifest_can_be_installed_by_name():
    assert set(run_checks.recipes()) == {tool.name for tool in KNOWN.tools}
