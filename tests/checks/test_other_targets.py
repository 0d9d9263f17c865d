"""Where no ptxas serves as it is: another target, or another assembler."""

import json
import shutil

import lab
import pytest
import ways
from machine import codes, finding

WITNESS = lab.ROOT / "tests/witness.py"
NEW_KERNELS = lab.ROOT / "tests/programs/new_gpu_kernels.py"


def compiles(machine, gpu, env, *kernels):
    return not machine.run(
        machine.python, WITNESS, str(gpu), *kernels, env=env, code=None
    ).returncode


@pytest.mark.parametrize(
    ("triton", "gpu", "driver", "compiled_as", "ptxas"),
    [
        ("3.3.1", 121, "13.0", "sm_120", "12.9"),
        ("3.6.0", 107, "13.4", "sm_100", "12.9"),
        ("3.2.0", 120, "12.8", "sm_89", "12.8"),
        ("3.4.0", 90, "11.8", "sm_89", "11.8"),
        ("3.0.0", 110, "13.0", "sm_89", "13.0"),
        ("3.8.0", 122, "13.4", "sm_120", "13.3"),  # in no table
    ],
)
def test_another_target(machine, triton, gpu, driver, compiled_as, ptxas):
    machine.install(triton)
    machine.target(gpu, driver)
    machine.env["WITNESS_DRIVER"] = driver[:2]
    assert not compiles(machine, gpu, {})
    report = machine.ensure("--strict")
    [use] = report["ptxas"]
    assert (report["status"], report["proof"], use["compiled_as"]) == (
        "repaired",
        "compiled",
        compiled_as,
    )
    assert use["version"].startswith(ptxas) and compiles(
        machine, gpu, report["env"], "total", "square"
    )
    assert ("slower" in finding(report, "other-target")) == (compiled_as == "sm_89")


def new_kernels(machine, gpu, env):
    run = machine.run(machine.python, NEW_KERNELS, str(gpu), env=env)
    return json.loads(run.stdout.splitlines()[-1])


@pytest.mark.parametrize(
    ("triton", "gpu", "driver", "instruction", "lacks"),
    [
        ("3.7.1", 107, "13.4", "tcgen05.mma", {}),
        pytest.param("3.8.0", 122, "13.4", "mma.sync", {}, marks=pytest.mark.slow),
        pytest.param("3.4.0", 110, "13.0", "mma.sync", {"nvfp4": "NVFP4"}, marks=pytest.mark.slow),
        ("3.6.0", 90, "11.8", "mma.sync", {"nvfp4": "NVFP4", "fp8": "tl.dot in fp8"}),
    ],
)
def test_a_route_compiles_the_kernels_of_new_gpus_or_says_which_it_cannot(
    machine, triton, gpu, driver, instruction, lacks
):
    machine.install(triton)
    machine.target(gpu, driver)
    report = machine.ensure("--strict")
    outcomes, said = new_kernels(machine, gpu, report["env"]), json.dumps(report["findings"])
    assert {name for name in outcomes if outcomes[name] != instruction} == set(lacks), outcomes
    assert all(words in said for words in lacks.values()) and "full speed" not in said


SCALED_MACHINE_CODE = """
    import pathlib, re, subprocess, sys
    sys.path.append(sys.argv[1])
    import new_gpu_kernels
    for name in ("mxfp8", "mxfp4", "nvfp4"):
        kernel = new_gpu_kernels.compiled(name, int(sys.argv[2]))
        pathlib.Path("cubin").write_bytes(kernel.asm["cubin"])
        code = subprocess.check_output([sys.argv[3], "-c", "cubin"], text=True)
        print(name, re.findall(r"UTC\\w*MMA\\S*", code))
"""


@pytest.mark.slow
def test_a_familys_target_gets_the_same_scaled_instructions_as_its_first_gpu(machine):
    machine.install("3.7.1")
    machine.target(107, "13.4")

    def instructions(gpu, env):
        arguments = (NEW_KERNELS.parent, gpu, lab.nvdisasm())
        return machine.program(SCALED_MACHINE_CODE, *arguments, env=env).stdout

    native = instructions("100", {})
    assert instructions("107", machine.ensure()["env"]) == native and "[]" not in native


@pytest.fixture
def blackwell(machine):
    machine.install("3.2.0")
    machine.target(120, "12.8")
    return machine


@pytest.mark.parametrize("way", ways.WAYS)
def test_every_way_in_serves_a_program_that_calls_triton(blackwell, way):
    assert "adapted-ptxas" in ways.start(blackwell, way, WITNESS, "120").stdout


def test_activation_after_a_compile_and_several_models_in_one_cache(machine):
    machine.install("3.2.0")
    machine.target("89 100 120", "12.8")
    run = machine.program("""
        import os, pathlib, tcprov, witness
        os.environ["TRITON_CACHE_DIR"] = "kernels"
        stock = witness.compile_kernel(witness.total, 89)
        print(*(use.compiled_as for use in tcprov.activate().ptxas))
        for gpu in (89, 100, 120):
            print(witness.loads_on(witness.compile_kernel(witness.total, gpu).asm["cubin"], gpu))
        print(len(list(pathlib.Path("kernels").glob("*/total.cubin"))))
    """)
    assert run.stdout.split() == ["None", "sm_89", "sm_89", "True", "True", "True", "4"]


def test_gpus_that_no_one_release_knows(machine):
    machine.install("3.5.1")
    machine.target("70 110", "13.0")
    report = machine.ensure()
    assert codes(report, "fixed") == codes(report) == ["gpus-need-different-ptxas", "wrong-results"]
    assert report["status"] == "repaired"
    assert compiles(machine, 70, report["env"]) and compiles(machine, 110, report["env"])


def test_it_reaches_inductors_workers_and_keeps_their_cache_apart(machine):
    machine.install("3.4.0", "2.8.0")
    machine.target(90, "12.8")
    source = """
        import os, tcprov, torch
        from torch._inductor.async_compile import AsyncCompile

        if __name__ == "__main__":
            report = tcprov.activate(ptxas="11.8")
            path = os.path.abspath("witness.py")
            question = f"__import__('runpy').run_path({path!r})['check'](90)"
            print(report.status, AsyncCompile.process_pool().submit(eval, question).result())
            print(torch.compiler.config.cache_key_tag)
    """
    status, ptxas, tag = machine.program(
        source, env={"TORCHINDUCTOR_COMPILE_THREADS": "2"}
    ).stdout.split()
    assert status == "repaired" and "adapted-ptxas" in ptxas and tag.startswith("tcprov-")


BEYOND_THE_TARGET = """
    import sys, tcprov, triton, triton.language as tl, witness
    from triton.backends.compiler import GPUTarget

    @triton.jit
    def with_tma(source, target):
        block = tl._experimental_descriptor_load(source, [0, 0], [32, 32], tl.float32)
        tl.store(target, tl.sum(block))

    tcprov.activate()
    kernel, options = (with_tma, {}) if sys.argv[1] == "TMA" else (witness.square, {"num_ctas": 2})
    types = {"source": "*i8" if kernel is with_tma else "*fp32", "target": "*fp32"}
    source = triton.compiler.ASTSource(kernel, types)
    try:
        triton.compile(source, target=GPUTarget("cuda", 120, 32), options=options)
    except RuntimeError as error:
        print(error)
"""


@pytest.mark.parametrize("need", ["TMA", "clusters"])
def test_a_kernel_beyond_the_target_gets_an_exception_and_no_abort(blackwell, need):
    assert (
        "tcprov compiles for sm_120 as sm_89" in blackwell.program(BEYOND_THE_TARGET, need).stdout
    )


def test_variables_that_travel_do_no_harm(machine):
    machine.install("3.4.0")
    machine.add_gpus(90, cuda=11080)
    env = machine.ensure()["env"]
    assemble = "import witness; print(witness.compile_kernel(witness.total, 90).asm['ptx'])"

    def target(**changes):
        return (
            machine.program(assemble, env={**env, **changes}).stdout.split(".target")[1].split()[0]
        )

    assert target() == "sm_89"
    assert target(TCPROV_DISABLE="1") == "sm_90a"  # the patch is lost
    newer = machine.add_gpus(90, name="newer", on_path=False)
    assert target(LD_LIBRARY_PATH=newer) == "sm_90a"
    machine.install("3.5.1", name="other")
    assert target() == "sm_90a"


def test_a_ptxas_older_than_triton_takes_serves_a_cuda_11_driver(machine):
    machine.install("3.7.1")
    machine.target(80, "11.8")
    report = machine.ensure()
    assert (
        codes(report, "fixed") == ["driver-too-old"] and report["ptxas"][0]["version"] == "11.8.89"
    )
    assert compiles(machine, 80, {**report["env"], "WITNESS_DRIVER": "11"}, "total", "square")
    assert not compiles(machine, 80, {"WITNESS_DRIVER": "11"})


def without_ptxas(machine, triton, gpu):
    """Leave nvJitLink as the only assembler."""
    shutil.rmtree(machine.install(triton, breakable=True) / "backends/nvidia/bin")
    machine.target(gpu, "13.0")
    [torch] = lab.torch("2.14.1")
    libraries = lab.site_packages(machine.python) / "nvidia/cu13/lib"
    libraries.mkdir(parents=True)
    (libraries / "libnvJitLink.so.13").symlink_to(torch / "nvidia/cu13/lib/libnvJitLink.so.13")


@pytest.mark.parametrize("triton", ["3.5.1", "3.8.0"])
def test_nvjitlink_assembles_where_no_ptxas_can_be_had(machine, triton):
    without_ptxas(machine, triton, 121)
    report = machine.ensure("--offline")
    assert "Now using nvJitLink 13" in finding(report, "ptxas-unavailable")
    assert report["ptxas"][0]["compiled_as"] is None and not machine.index.requests
    assert compiles(machine, 121, report["env"], "scale", "total", "square")
    assert machine.ensure()["ptxas"][0]["origin"] == "cache"  # a real one, once it can be had


def test_nvjitlinks_cost_is_stated_and_its_warning_is_passed_on(machine):
    without_ptxas(machine, "3.6.0", 90)
    report = machine.ensure("--offline")
    assert "ignores setmaxnreg" in finding(report, "ptxas-unavailable")
    env = {**report["env"], "TRITON_DUMP_PTXAS_LOG": "1"}
    run = machine.run(machine.python, NEW_KERNELS, "90", "warp-specialised", env=env)
    assert "'setmaxnreg' ignored" in run.stdout and '"wgmma"' in run.stdout


def test_doctor_plans_it_and_changes_nothing(blackwell):
    report = blackwell.ensure(command="doctor", code=1)
    assert "compiling for sm_120 as sm_89" in json.dumps(report["findings"])
    assert report["status"] == "repaired" and not blackwell.cache.exists()
