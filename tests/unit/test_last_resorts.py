"""The compatibility driver and the routes through the adapter, with canned probes."""

from dataclasses import replace

import pytest
from machine import script
from stand_ins import HEALTHY, KNOWN, failed, passed, ptxas, summary

from tcprov.checks import ptxas as ptxas_part
from tcprov.checks.ptxas.routes import ptx_version
from tcprov.detect.facts import Gpu
from tcprov.engine import conclusion, loop


@pytest.fixture
def old_driver(world):
    """torch for CUDA 13 on a CUDA 12 driver, and a compat folder in the environment."""
    library = str(script(world.folder / "cuda-compat/libcuda.so.1", ""))
    answer = passed("driver", status=0, version=13010, gpus=[[90, "H100", 0, False]], path=library)
    world.answers.update(list_gpus=lambda *_: answer, try_driver=lambda *_: passed("kernel"))
    world.torch = replace(world.torch, cuda=(13, 0))
    return world


def report_of(world):
    return conclusion.plan_of(loop.run_main_checks(world.context())).report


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


def test_another_target_is_taken_where_it_cures_tl_dot(world):
    def kernels(request, env):
        events = HEALTHY["try_kernels"](request, env)
        if "TCPROV_TARGETS" in env or "dot" not in request["kernels"]:
            return events
        return events[: 2 * request["kernels"].index("dot")] + failed("dot", "RuntimeError: no")

    world.answers["try_kernels"] = kernels
    result = ptxas_part.check(world.context())
    assert summary(result) == (["fixed dot-fails", "info other-target"], {"own-target"})
    assert result.ptxas[0].compiled_as == "sm_89"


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
