"""Damage to torch's or Triton's own folder is named, and the printed command cures it."""

import json
import re
import shutil
from pathlib import Path

import lab
import pytest
from machine import QUICKER, codes, finding

from tcprov.detect import installed_files

TRAIN = """
import torch
x = torch.zeros(2, requires_grad=True)
torch.compile(lambda x: x.sin() * 2)(x).sum().backward()
print(x.grad.tolist(), torch._inductor.metrics.generated_kernel_count > 0)
"""


def command_in(text):
    return re.search(r"run `(.*?)`", text)[1]


def test_a_kernel_file_of_a_former_torch_is_named(machine):
    machine.install(torch="2.14.1", breakable=True)
    machine.env.update(QUICKER)
    kernels = machine.folder / "env-triton/torch/_inductor/kernel"
    former = (kernels / "mm_plus_mm.py").read_text().replace("stride_am", "stride_a0")
    (kernels / "former.py").write_text(former)
    machine.program(TRAIN, fails_with="install-damaged")

    report = machine.ensure(command="doctor", code=1)
    text = finding(report, "install-damaged")
    assert codes(report, "error")[-1] == "install-damaged" and "duplicate template name" in text
    assert "kernel/former.py, which no installed package lists" in text
    assert "does not know the cause" not in text and (kernels / "former.py").exists()

    machine.run("sh", "-c", command_in(text))
    assert machine.program(TRAIN).stdout == "[2.0, 2.0] True\n"
    assert "install-damaged" not in codes(machine.ensure(command="doctor", code=0))


@pytest.mark.parametrize("arch", [None, 80], ids=["CPU", "GPU"])
def test_an_uninstall_that_took_tritons_first_file_promises_no_fallback(machine, arch):
    (machine.install("3.8.0", "2.14.1", breakable=True) / "__init__.py").unlink()
    if arch:
        machine.target(arch, "13.0")
    assert "triton" in machine.program(TRAIN, code=1).stderr
    report = machine.ensure()
    text = finding(report, "install-damaged")
    assert report["status"] == "unusable" and "It lacks triton/__init__.py." in text
    reinstall = f"uv pip install --python {machine.python} --force-reinstall --no-deps"
    assert command_in(text) == f"{reinstall} triton==3.8.0"
    assert "rename" not in json.dumps(report)


def test_a_file_that_is_cut_short_is_found_only_after_a_failure(machine):
    source = machine.install("3.4.0", breakable=True) / "language/core.py"
    text = source.read_text()
    source.unlink()  # the copy is made of hard links
    source.write_text(text[: len(text) // 2])
    assert "install-damaged" not in codes(machine.ensure(command="doctor"))
    machine.target(80, "12.8")
    report = machine.ensure()
    assert "other contents into triton/language/core.py" in finding(report, "install-damaged")


def test_a_slim_images_missing_files_are_not_blamed_for_another_fault(machine):
    triton = machine.install("3.6.0", breakable=True)
    shutil.rmtree(triton / "backends/amd/include")
    (triton / "backends/nvidia/bin/nvdisasm").unlink()
    machine.target(80, "12.8")
    assert "install-damaged" not in codes(machine.ensure(command="doctor"))
    (triton / "tools/former.py").touch()
    report = machine.ensure(env={"PTXAS_OPTIONS": "--no-such-option"})
    assert codes(report, "error") == ["smoke-failed"], report["findings"]


def test_a_stray_file_is_named_but_not_blamed_for_a_failure_that_does_not_point_to_it(machine):
    triton = machine.install("3.6.0", breakable=True)
    (triton / "tools/former.py").touch()
    machine.target(80, "12.8")
    refuse = "def compile(*_, **__): raise ValueError('no luck')"
    patch = (
        f"import triton; names = {{}}; exec({refuse!r}, names); triton.compile = names['compile']"
    )
    site = lab.site_packages(machine.python)
    (site / "refusing.pth").write_text(f"{patch}\n")
    report = machine.ensure()
    assert codes(report, "error") == ["smoke-failed"], report["findings"]
    assert "no luck" in finding(report, "smoke-failed")
    assert "tools/former.py" in finding(report, "install-damaged")
    assert "probably the cause" not in json.dumps(report)


def install_with_pip(folder):
    lab.call(
        lab.interpreter(lab.OWN_PYTHON),
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--target",
        folder,
        "triton==3.4.0",
    )


def by_pip():
    return lab.kept("layers/triton-3.4.0-by-pip", install_with_pip) / "triton"


def by_conda():
    prefix = lab.conda_tool("pytorch-cpu", "python=3.11", "pytorch-cpu")
    return prefix / "lib/python3.11/site-packages/torch"


@pytest.mark.parametrize(
    ("installer", "folder"),
    [
        ("uv", lambda: lab.torch("2.14.1")[0] / "torch"),
        ("uv", lambda: lab.triton("3.8.0")[0] / "triton"),
        ("pip", by_pip),
        pytest.param("conda", by_conda, marks=pytest.mark.slow),
    ],
)
def test_an_ordinary_install_matches_its_record(installer, folder):
    found = installed_files.compare(str(folder()), with_contents=True)
    assert found.owner.installer == installer
    assert found.missing + found.leftover + found.changed == ()


def test_a_source_tree_or_an_editable_install_is_skipped(tmp_path):
    info = tmp_path / "torch-2.0.dist-info"
    for path in (tmp_path / "torch/__init__.py", info / "RECORD"):
        Path(path.parent).mkdir()
        path.write_text("__editable__.torch-2.0.pth,,\n" * (path.name == "RECORD"))
    assert installed_files.compare(str(tmp_path / "torch"), with_contents=True) is None


def test_a_former_releases_record_is_no_damage_and_metadata_may_be_gone(tmp_path):
    (tmp_path / "torch").mkdir()
    for name in ("__init__.py", "new.py"):
        (tmp_path / "torch" / name).touch()
    for version, own in (("2.7", "old"), ("2.8", "new")):
        info = tmp_path / f"torch-{version}.dist-info"
        info.mkdir()
        (info / "RECORD").write_text(f"torch/__init__.py,,\ntorch/{own}.py,,\n")
    (info / "METADATA").write_text("Name: torch\nVersion: 2.8\n")
    found = installed_files.compare(str(tmp_path / "torch"), with_contents=True)
    assert (found.owner.version, found.missing, found.leftover) == ("2.8", (), ())


def test_the_cure_for_many_leftovers_deletes_nothing(machine):
    triton = machine.install("3.4.0", breakable=True)
    for number in range(6):
        (triton / f"former{number}.py").touch()
    machine.target(80, "12.8")
    report = machine.ensure("--dry-run")
    assert command_in(finding(report, "install-damaged")).startswith(f"mv {triton} {triton}.dam")
