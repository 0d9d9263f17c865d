"""What `ensure --arch` has tested is used again only where it still holds."""

from dataclasses import replace

import pytest
from machine import script
from stand_ins import failed

from tcprov.cache import plans
from tcprov.engine import conclusion, image_build, loop


def build(world):
    world.options["arch"] = (90,)
    context = world.context()
    plan = conclusion.plan_of(loop.run_main_checks(context))
    plans.save(context.request, "the build", f"{world.folder}/cache/tcprov-v1", plan)
    del world.options["arch"]


@pytest.fixture
def image(world):
    """An image that was built for sm_90, with a repair of CC, and now starts on an H100."""
    world.allow_quick_test()
    world.env["CC"] = "/gone/cc"
    world.triton = replace(
        world.triton, libcuda_folders=(f"{world.folder}/driver",), links_soname=True
    )
    build(world)
    return world


def first_start(world):
    context = world.context()
    context = replace(context, image_builds=image_build.find(context.request))
    return conclusion.plan_of(loop.run_main_checks(context))


def test_only_the_kernels_are_run(image):
    del image.answers["try_torch"], image.answers["try_cuda_utils"]
    plan = first_start(image)
    assert (plan.report.status, plan.report.proof, plan.is_quick) == ("repaired", "ran", True)
    assert [f.code for f in plan.report.findings] == ["compiler-missing", "wrong-results"]
    assert "CC" in plan.report.env


def test_a_compiler_from_the_build_is_shown_where_libcuda_is(image):
    writes = 'while [ $# -gt 1 ]; do [ "$1" = -o ] && : > "$2"; shift; done; exit 0'
    script(image.folder / "bin/g++", f'case "$*" in *-lcuda*) exit 1;; esac; {writes}')
    image.env["CXX"] = "/gone/g++"
    build(image)
    plan = first_start(image)
    assert plan.is_quick and "link-to-libcuda" in plan.report.env["LIBRARY_PATH"]


@pytest.mark.parametrize(
    "change",
    ["compiler", "CC", "Inductor's variable", "GPU", "strict", "ranks", "stub", "kernel fails"],
)
def test_any_doubt_brings_the_full_test(image, change):
    if change == "compiler":
        (image.folder / "bin/gcc").write_text((image.folder / "bin/gcc").read_text() + "\n")
    elif change == "GPU":
        image.change(gpus=(replace(image.machine.gpus[0], capability=80),))
    elif change == "strict":
        image.options["strict"] = True
    elif change == "stub":
        stub = script(image.folder / "stubs/libcuda.so.1", "")
        image.triton = replace(image.triton, libcuda_folders=(str(stub.parent),))
    elif change == "kernel fails":
        image.answers["try_kernels"] = lambda *_: failed("add", "RuntimeError: no")
    else:
        name = {"ranks": "WORLD_SIZE", "CC": "CC"}.get(change, "TORCHINDUCTOR_FREEZING")
        image.env[name] = "2"
    assert not first_start(image).is_quick
