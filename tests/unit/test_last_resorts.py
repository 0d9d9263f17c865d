"""The compatibility driver and the routes through the adapter, with canned probes."""

import json
from dataclasses import replace
from types import SimpleNamespace

import pytest
from machine import script
from stand_ins import HEALTHY, KNOWN, failed, passed, ptxas, summary

from tcprov import check_list
from tcprov.cache import hardware
from tcprov.checks import ptxas as ptxas_part
from tcprov.checks.notes import ChosenPtxas
from tcprov.checks.ptxas import routes
from tcprov.checks.ptxas.routes import ptx_version
from tcprov.detect.facts import Gpu
from tcprov.engine import conclusion, run_checks
from tcprov.options.resolve import resolve_options
from tcprov.system import native


@pytest.fixture
def old_driver(world):
    """torch for CUDA 13 on a CUDA 12 driver, and a compat folder in the environment."""
    library = str(script(world.folder / "cuda-compat/libcuda.so.1", ""))
    answer = passed("driver", status=0, version=13010, gpus=[[90, "H100", 0, False]], path=library)
    world.answers.update(list_gpus=lambda *_: answer, try_driver=lambda *_: passed("kernel"))
    world.torch = replace(world.torch, cuda=(13, 0))
    return world


def report_of(world):
    return conclusion.plan_of(run_checks.run_main_checks(world.context())).report


def test_a_data_centre_gpu_gets_the_compatibility_driver(old_driver):
    report = report_of(old_driver)
    assert (report.status, [f.code for f in report.findings]) == (
        "repaired",
        ["compat-driver", "wrong-results"],
    )
    assert "/libcuda-compat-" in report.env["LD_LIBRARY_PATH"]


@pytest.mark.parametrize("why_not", ["consumer GPU", "off", "runs no kernel", "eager fails"])
def test_where_it_is_not_used_the_hint_is_a_torch_for_this_driver(old_driver, why_not):
    if why_not == "consumer GPU":
        old_driver.change(gpus=(Gpu(89, "NVIDIA GeForce RTX 4090", 0),))
    elif why_not == "off":
        old_driver.options["compat"] = "off"
    elif why_not == "runs no kernel":
        old_driver.answers["try_driver"] = lambda *_: failed("kernel", "RuntimeError: 222")
    else:
        old_driver.answers["try_torch"] = lambda request, env: (
            failed("eager", "RuntimeError: no")
            if request["backend"]
            else HEALTHY["try_torch"](request, env)
        )
    report = report_of(old_driver)
    assert report.status == "unusable" and "LD_LIBRARY_PATH" not in report.env
    hints = " ".join(finding.hint or "" for finding in report.findings)
    assert ("--torch-backend=cu126" in hints) == (why_not != "eager fails")


@pytest.mark.parametrize(
    ("gpu", "driver", "planned"),
    [
        ("NVIDIA H100", "12.2", "13.1"),
        ("NVIDIA H100", "12.4", "13.1"),
        ("NVIDIA H100", "12.6", "branch, 560"),
        ("NVIDIA H100", "12.0", "branch, 525"),
        ("NVIDIA RTX A6000", "12.8", "13.1"),
        ("Quadro RTX 8000", "12.8", "13.1"),
        ("NVIDIA GeForce RTX 4090", "12.8", "GeForce"),
        ("NVIDIA TITAN RTX", "12.8", "TITAN"),
        *((f"--arch {name}", "12.8", "13.1") for name in ("L40S", "T4", "A10", "L4", "RTX A4500")),
        *((f"--arch {name}", "12.8", "GeForce") for name in ("RTX 4090", "3090", "gtx1660")),
        ("--arch sm_90", "12.8", "13.1"),
        ("--arch 8.9", "12.8", "give --arch its name"),
    ],
)
def test_only_a_driver_that_lists_this_branch_and_brand_is_planned(world, gpu, driver, planned):
    world.torch = replace(world.torch, cuda=(13, 0))
    named = gpu.partition("--arch ")[2] or None
    options = resolve_options({"arch": named, "driver_cuda": driver}, chooser=None, inherits=False)
    world.options.update(arch=options.arch, arch_brand=options.arch_brand, offline=False)
    world.options["driver_cuda"] = options.driver_cuda
    world.request["dry_run"] = True
    world.change(gpus=(Gpu(options.arch[0]) if named else Gpu(86, gpu, 0),))
    context = run_checks.run(check_list.TARGETS, world.context())
    first, *others = context.so_far.findings
    is_served = planned == "13.1"
    assert planned in first.message and context.downloader.has_planned == is_served
    assert [finding.code for finding in others] == ["torch-too-new-for-driver"] * (not is_served)
    assert is_served or "--torch-backend=cu126" in others[0].hint


def test_a_child_process_and_the_hook_still_know_the_gpus_name(monkeypatch):
    monkeypatch.setattr(native, "has_gpu_device", lambda: False)
    assert resolve_options({}, hook_options={"arch": "RTX 4090"}).arch_brand == "geforce"
    chosen = resolve_options({"arch": ("L40S", "T4")}, "<call>")
    monkeypatch.setenv("TCPROV_CHOICES", json.dumps(chosen.choices))
    assert (resolve_options({}).arch, resolve_options({}).arch_brand) == ((75, 89), "other")


def test_the_kernels_own_branch_counts_and_not_that_of_a_library_on_the_path(world, monkeypatch):
    monkeypatch.setattr(hardware, "kernel_driver", lambda: "560.35.03")
    world.torch = replace(world.torch, cuda=(13, 0))
    assert (
        "branch, 560"
        in run_checks.run(check_list.TARGETS, world.context()).so_far.findings[0].message
    )


@pytest.mark.parametrize(("gpu", "targets"), [(103, ["sm_100f", "sm_103"]), (101, ["sm_101"])])
def test_sm_101_is_not_of_the_family_of_sm_100(world, gpu, targets):
    rules = replace(KNOWN.rules_for((3, 3)), missing_gpus=frozenset({gpu}))
    slot = SimpleNamespace(gpus=[Gpu(gpu)], targets=[f"sm_{gpu}a"], variable="")
    found = routes._targets(
        SimpleNamespace(rules=rules, chosen={}), SimpleNamespace(slot=slot), Gpu(gpu)
    )
    assert [target for _, target in found] == targets


def test_another_target_is_taken_where_it_cures_tl_dot(world):
    def kernels(request, env):
        events = HEALTHY["try_kernels"](request, env)
        if "TCPROV_TARGETS" in env or "dot" not in request["kernels"]:
            return events
        return events[: 2 * request["kernels"].index("dot")] + failed("dot", "RuntimeError: no")

    world.answers["try_kernels"] = kernels
    result = ptxas_part.check(world.context())
    assert summary(result) == (["fixed dot-fails", "info other-target"], {"own-target"})
    assert result.last(ChosenPtxas).uses[0].compiled_as == "sm_89"


def test_a_real_ptxas_comes_before_an_adapted_one(world):
    world.change(gpus=(Gpu(121),))
    world.torch = None
    real = ptxas(world.folder / "bin/ptxas", (12, 9))
    assert ptxas_part.check(world.context()).env["TRITON_PTXAS_PATH"] == real


@pytest.mark.parametrize(
    ("cuda", "ptx"),
    [((11, 8), "7.8"), ((12, 5), "8.5"), ((12, 6), "8.5"), ((12, 9), "8.8"), ((13, 2), "9.2")],
)
def test_ptx_versions(cuda, ptx):
    assert ptx_version(KNOWN.find("ptxas", "x86_64", cuda).version) == ptx
