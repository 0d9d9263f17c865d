"""What earlier releases stored, installed or exported still works.

formats/1 was written by 0.1.0, formats/1-additions by 0.3.0, and each other folder by the release
that it names. Those files must never be edited.
"""

import json
import shutil
import sys

import lab
import pytest
from machine import files_under

from tcprov import manifest
from tcprov.cache import plans
from tcprov.download import store

STORED = lab.ROOT / "tests/formats/1"
ADDITIONS = lab.ROOT / "tests/formats/1-additions"
RELEASE_0_4 = lab.ROOT / "tests/formats/1-release-0.4"
RELEASE_0_5 = lab.ROOT / "tests/formats/1-release-0.5"


@pytest.mark.essential
def test_an_entry_and_a_manifest_open_and_a_cached_plan_is_ignored():
    assert not any(plans.read(str(STORED / name)) for name in ("receipt.json", "failure.json"))
    assert store.is_whole(STORED / "entry")
    assert manifest.load(str(STORED / "manifest.json")).find("ptxas", "x86_64").size > 10**7


def install_released_hook(python, is_own):
    """Only what `hook install` reads off the machine is filled in."""
    site = lab.site_packages(python)
    shutil.copy(STORED / "hook/tcprov-hook.pth", site)
    source = (STORED / "hook/_tcprov_hook.py").read_text()
    source = source.replace("/tool/bin/python", str(python) if is_own else sys.executable)
    source = source.replace("/tool/site-packages", str(lab.ROOT / "src"))
    (site / "_tcprov_hook.py").write_text(source.replace("'is_own': False", f"'is_own': {is_own}"))


@pytest.mark.parametrize("is_own", [True, False], ids=["own", "another"])
def test_the_released_hook_brings_the_guard(machine, is_own):
    machine.use_layers([*lab.triton("3.8.0"), *lab.torch("2.14.1")], with_tcprov=is_own)
    machine.env["PATH"] = "/nowhere"
    install_released_hook(machine.python, is_own)
    run = machine.program("""
        import torch
        model = torch.compile(torch.nn.Sequential(torch.nn.Linear(1, 1), torch.nn.Tanh()))
        model(torch.ones(1)).backward()
        print(*(name for name, value in model.named_parameters() if value.grad is not None))
    """)
    assert run.stdout == "_orig_mod.0.weight _orig_mod.0.bias\n"


@pytest.mark.parametrize("is_own", [True, False], ids=["own", "another"])
def test_the_released_hook_repairs_with_its_stored_options(machine, is_own):
    machine.python = str(lab.environment(machine.folder / "env", lab.triton("3.4.0"), is_own))
    machine.target(80, "13.0")
    assert machine.witness(80) == "12.8.93"
    install_released_hook(machine.python, is_own)
    assert machine.witness(80) == "12.9.86"


def test_the_tools_of_0_3_open_whole(machine):
    cache = ADDITIONS / "cache/tcprov-v1"
    assert [store.is_whole(entry) for entry in cache.glob("tools/*")] == [True, True]
    shutil.copytree(ADDITIONS / "cache", machine.cache)
    assert machine.tcprov("cache", "list").stdout.count("adapted-ptxas") == 2


@pytest.mark.essential
@pytest.mark.parametrize("release", [RELEASE_0_4, RELEASE_0_5], ids=["0.4", "0.5"])
def test_a_later_releases_tool_opens_whole(release):
    [entry] = release.glob("cache/tcprov-v1/tools/*")
    assert store.is_whole(entry)


@pytest.mark.essential
def test_the_manifest_of_0_4_and_0_5_opens_whole():
    known = manifest.load(str(RELEASE_0_4 / "manifest.json"))
    stored = json.loads((RELEASE_0_4 / "manifest.json").read_text())
    assert len(known.tools) == len(stored["tools"])
    assert known.find("ptxas", "x86_64").version == (13, 5, 37)


def restore(machine, release, triton):
    """Copy a release's files to this machine. Only their paths and one file's time change."""
    module = machine.install(triton) / "__init__.py"
    exported = (release / "env-another-target.sh").read_text()
    _, recorded_time = json.loads(exported.split("TCPROV_TARGETS='")[1].split("';")[0])["triton"]
    changes = {
        f"/srv/layers/triton-{triton}": module.resolve().parents[1],
        "/srv/cache": machine.cache,
        "/srv/tool/lib/python3.11/site-packages": lab.ROOT / "src",
        **{f"/srv/{name}/bin/python": machine.python for name in ("a", "b", "tool")},
        str(recorded_time): int(module.stat().st_mtime),
    }
    shutil.copytree(release, machine.folder, dirs_exist_ok=True)
    for stored in files_under(release):
        text = stored.read_text()
        for before, now in changes.items():
            text = text.replace(before, str(now))
        (machine.folder / stored.relative_to(release)).write_text(text)


def after_loading(machine, saved, line):
    """Return what a shell line prints under saved variables. $0 is Python, and $1 the checkout."""
    command = f". ./{saved} && {line}"
    return machine.run("/bin/sh", "-c", command, machine.python, lab.ROOT).stdout


def assert_can_be_undone(machine, saved):
    undone = after_loading(machine, saved, 'eval "$("$0" -m tcprov env --undo --shell sh)" && env')
    assert undone == machine.run("/bin/sh", "-c", "env").stdout


@pytest.mark.parametrize(
    ("release", "saved", "triton", "gpu"),
    [
        (ADDITIONS, "env-another-target.sh", "3.6.0", 107),
        (ADDITIONS, "env-split-add.sh", "3.8.0", 90),
        (RELEASE_0_4, "env-another-target.sh", "3.6.0", 107),
        (RELEASE_0_5, "env-another-target.sh", "3.6.0", 107),
    ],
    ids=["0.3-target", "0.3-split", "0.4-target", "0.5-target"],
)
def test_saved_variables_still_compile_and_can_be_undone(machine, release, saved, triton, gpu):
    restore(machine, release, triton)
    assert "adapted-ptxas" in after_loading(machine, saved, f'"$0" "$1/tests/witness.py" {gpu}')
    assert_can_be_undone(machine, saved)


@pytest.mark.parametrize("release", [RELEASE_0_4, RELEASE_0_5], ids=["0.4", "0.5"])
def test_saved_variables_bring_the_workarounds(machine, release):
    restore(machine, release, "3.6.0")
    program = f'"$0" "$1/tests/programs/packed_adds.py" {lab.nvdisasm()} 90'
    [kernel] = json.loads(after_loading(machine, "env-workarounds.sh", program))
    assert not kernel["is_packed"]
    assert_can_be_undone(machine, "env-workarounds.sh")


@pytest.mark.parametrize(
    "release", [ADDITIONS, RELEASE_0_4, RELEASE_0_5], ids=["0.3", "0.4", "0.5"]
)
def test_an_installed_hook_brings_the_workarounds(machine, release):
    restore(machine, release, "3.8.0")
    shutil.copytree(machine.folder / "hook", lab.site_packages(machine.python), dirs_exist_ok=True)
    program = lab.ROOT / "tests/programs/packed_adds.py"
    run = machine.run(machine.python, program, lab.nvdisasm(), "90")
    assert not json.loads(run.stdout)[0]["is_packed"]
