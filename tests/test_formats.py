"""What 0.1.0 stored or installed still works. The files in formats/ must never be edited."""

import shutil
import sys

import lab
import pytest

from tcprov import manifest
from tcprov.supply import store
from tcprov.warm import receipts

STORED = lab.ROOT / "tests/formats/1"


def test_a_receipt_an_entry_and_a_manifest_open():
    _, receipt = receipts.load(str(STORED / "receipt.json"))
    assert receipt.report.ptxas[0].version == "12.9.86" and receipt.folders.used == ["TMPDIR"]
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
    layers = [*lab.triton("3.8.0"), *lab.torch("2.14.1")]
    machine.python = str(lab.environment(machine.folder / "env", layers, is_own))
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
