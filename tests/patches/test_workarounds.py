"""The workarounds, judged by the disassembly of what real Triton releases compile."""

import json
import re
import shutil

import lab
import pytest
import ways
from machine import codes, finding

from tcprov.activation.patches.workarounds import WORKAROUNDS, rewrite

slow = pytest.mark.slow
PROGRAM = lab.ROOT / "tests/programs/packed_adds.py"
FAULTS = [workaround.name for workaround in WORKAROUNDS]
RELEASE_0_4 = "135a1ed"
# Gives a program `is_packed()`, which compiles the kernel for sm_90 and disassembles it.
PRELUDE = """
        import os, sys, tcprov, time
        def is_packed():
            import packed_adds
            return packed_adds.describe(os.environ["NVDISASM"], 90)["is_packed"]
"""


def set_up(machine, triton="3.6.0", torch=None, gpus="90"):
    folder = machine.install(triton, torch)
    machine.target(gpus, "13.0")
    machine.env.update(NVDISASM=lab.nvdisasm(), TCPROV_OFFLINE=1)
    shutil.copy(PROGRAM, machine.folder)
    return folder


def kernels(machine, way, **named):
    gpus = machine.env["TCPROV_ARCH"].split()
    return ways.outcome(ways.start(machine, way, PROGRAM, machine.env["NVDISASM"], *gpus, **named))


def is_packed(machine, way, **named):
    [kernel] = kernels(machine, way, **named)
    return kernel["is_packed"]


@pytest.mark.parametrize(
    ("triton", "gpus"),
    [
        ("3.0.0", "90"),
        pytest.param("3.4.0", "90 100 120", marks=pytest.mark.essential),
        ("3.9.0", "90 100 120"),
        *(pytest.param(triton, "90 100 120", marks=slow) for triton in ("3.3.1", "3.6.0")),
    ],
)
def test_no_packed_add_is_left_even_over_a_filled_cache(machine, triton, gpus):
    set_up(machine, triton, gpus=gpus)
    before, after = kernels(machine, None), kernels(machine, "run")
    for stock, split in zip(before, after, strict=True):
        assert stock["is_packed"] and not split["is_packed"] and "16x2" not in split["ptx"]
        assert split["original_ptx"] == stock["ptx"]
        assert split["plain_cubin"] == stock["plain_cubin"]
    assert kernels(machine, None) == before
    report = machine.ensure("--strict", code=0)
    assert (report["status"], codes(report, "fixed")) == ("repaired", ["wrong-results"])
    assert not [name for name in report["env"] if name.startswith(("TRITON", "TORCH"))]


def faults(machine, way, **named):
    """Return the faults that the machine code for each GPU shows."""
    program = (lab.ROOT / "tests/programs/machine_code.py", machine.env["NVDISASM"])
    gpus = machine.env["TCPROV_ARCH"].split()
    return ways.outcome(ways.start(machine, way, *program, *gpus, **named))


@pytest.mark.parametrize("triton", ["3.4.0", pytest.param("3.6.0", marks=slow)])
def test_no_fault_is_left_even_over_a_cache_that_0_4_filled(machine, triton):
    set_up(machine, triton, gpus="90 100")
    assert faults(machine, None) == {"90": FAULTS, "100": FAULTS}
    under_0_4 = faults(machine, "run", env={"PYTHONPATH": lab.release(RELEASE_0_4)})
    assert under_0_4 == {"90": FAULTS[1:], "100": FAULTS[1:]}
    assert faults(machine, "run") == {"90": [], "100": []}


@pytest.mark.parametrize("way", ways.WAYS)
def test_every_way_in_has_the_workarounds_and_can_be_told_not_to(machine, way):
    set_up(machine)
    assert faults(machine, way) == {"90": []}
    machine.env["TCPROV_NO_WORKAROUNDS"] = " Yes"
    assert faults(machine, way) == {"90": FAULTS}


def test_the_kernels_of_the_search_change_only_if_they_hold_such_an_instruction(machine):
    set_up(machine, "3.8.0")
    program = (lab.ROOT / "tests/programs/compile_search.py", "8")
    stock, patched = (ways.outcome(ways.start(machine, way, *program)) for way in (None, "run"))
    risky = r"\s(add\.[su]16x2|neg\.s(16|32)|abs\.s\d+|(min|max)\.[su]16(x2)?)\s+%"
    changed = {name for name in stock if re.search(risky, stock[name]["ptx"])}
    assert 10 < len(changed) < len(stock) - 10
    assert {name for name in stock if stock[name] != patched[name]} == changed
    assert all(patched[name]["ptx"] == rewrite(stock[name]["ptx"], 90) for name in changed)


def test_unusual_instructions_compile_and_unknown_ones_are_left_alone(machine):
    set_up(machine, "3.8.0", gpus="120")
    program = (lab.ROOT / "tests/programs/odd_instructions.py", "120")
    ptx = ways.outcome(ways.start(machine, "run", *program))
    assert {"tcprov_" in text for text in ptx["known"].values()} == {True}
    assert {"tcprov_" in text for text in ptx["unknown"].values()} == {False}


@pytest.mark.parametrize("triton", ["3.3.1", "3.8.0"])
def test_an_overridden_kernel_is_warned_of_and_reaches_no_later_run(machine, triton):
    set_up(machine, triton)
    machine.env.update(TRITON_DUMP_DIR="dumps", TRITON_OVERRIDE_DIR="dumps")
    assert is_packed(machine, None, env={"TRITON_KERNEL_DUMP": 1})
    program = (PROGRAM, machine.env["NVDISASM"], "90")
    run = ways.start(machine, "run", *program, env={"TRITON_KERNEL_OVERRIDE": 1})
    assert ways.outcome(run)[0]["is_packed"] and run.stderr.count("delete the .cubin files") == 1
    assert not is_packed(machine, "run")


def test_the_hook_keeps_the_option_and_the_operator_has_the_last_word(machine):
    set_up(machine)
    source = PRELUDE + "        tcprov.activate(no_workarounds=False); print(is_packed())"
    assert machine.program(source).stdout == "False\n"
    run = machine.tcprov("run", "--no-workarounds", "--", machine.python, "program.py")
    assert run.stdout == "True\n"
    machine.tcprov("ensure", "--persist", "--no-workarounds")
    assert is_packed(machine, None)


@pytest.mark.parametrize(("gpu", "severity", "code"), [("90", "warning", 1), ("120", "info", 0)])
def test_the_report_says_when_it_is_turned_off(machine, gpu, severity, code):
    set_up(machine, gpus=gpu)
    report = machine.ensure("--no-workarounds", "--strict", code=code)
    assert (report["status"], codes(report, severity)) == ("ready", ["wrong-results"])
    assert not machine.index.requests


def test_an_older_gpu_is_left_alone(machine):
    set_up(machine, gpus="89")
    assert machine.ensure()["env"] == {}
    machine.target("89 90", "13.0")
    source = """
        import packed_adds, tcprov
        before = packed_adds.compiled(packed_adds.plain, 89).hash
        assert tcprov.activate().status == "repaired"
        assert packed_adds.compiled(packed_adds.plain, 89).hash == before
    """
    machine.program(source)


def test_a_triton_that_cannot_be_patched_still_compiles_and_is_warned_of(machine):
    set_up(machine)
    compiler = machine.install("3.6.0", breakable=True, name="odd") / "backends/nvidia/compiler.py"
    source = compiler.read_text().replace('stages["ptx"]', 'stages["asm"]')
    compiler.unlink()
    compiler.write_text(source)
    report = machine.ensure("--strict", code=1)
    assert (report["status"], report["env"]) == ("ready", {})
    assert "cannot patch Triton 3.6.0" in finding(report, "wrong-results")
    run = ways.start(machine, "activate", lab.ROOT / "tests/witness.py", "90")
    assert "wrong numbers" in run.stderr


def test_variables_without_the_patch_do_not_poison_the_cache(machine):
    set_up(machine)
    env = machine.ensure()["env"]
    assert is_packed(machine, None, env={**env, "TCPROV_DISABLE": "1"})
    assert not is_packed(machine, None, env=env)


def test_a_rewrite_that_fails_leaves_no_kernel_behind(machine):
    set_up(machine)
    source = """
        tcprov.activate()
        from tcprov.activation.patches import workarounds
        rewrite, workarounds.rewrite = workarounds.rewrite, None
        try:
            is_packed()
        except TypeError:
            workarounds.rewrite = rewrite
            print(is_packed())
    """
    assert machine.program(PRELUDE + source).stdout == "False\n"


def test_a_late_activation_makes_inductor_forget_its_kernels(machine):
    set_up(machine, torch="2.11.0")
    source = """
        from torch._inductor.codecache import PyCodeCache
        kernel = PyCodeCache.load("import triton")
        assert PyCodeCache.load("import triton") is kernel
        tcprov.activate()
        print(PyCodeCache.load("import triton") is kernel)
    """
    assert machine.program(PRELUDE + source).stdout == "False\n"


def test_a_late_activation_warns_and_does_not_reset_dynamo(machine):
    set_up(machine, torch="2.11.0")
    source = """
        import torch
        graphs = []
        backend = lambda graph, inputs: graphs.append(graph) or graph
        function = torch.compile(lambda x: x + 1, backend=backend)
        function(torch.ones(1))
        if sys.argv[1] == "kernel":
            assert is_packed()
        tcprov.activate()
        function(torch.ones(1))
        print(len(graphs), is_packed())
    """
    for earlier in ("kernel", "nothing"):
        run = machine.program(PRELUDE + source, earlier)
        assert run.stdout == "1 False\n"
        assert ("compiled before tcprov was activated" in run.stderr) == (earlier == "kernel")
    assert run.stderr == ""


@pytest.mark.parametrize(
    "torch", [pytest.param(("3.4.0", "2.8.0"), marks=slow), ("3.8.0", "2.14.1")], ids=lambda t: t[1]
)
def test_inductor_uses_only_workers_that_have_the_patch(machine, torch):
    set_up(machine, *torch)
    source = """
        if __name__ == "__main__":
            tcprov.activate()
            if sys.argv[1] == "lost":
                os.environ["TCPROV_DISABLE"] = "1"
            # torch 2.8 starts its workers during this import.
            from torch._inductor.async_compile import AsyncCompile
            question = f"__import__('packed_adds').describe({os.environ['NVDISASM']!r}, 90)"
            print(AsyncCompile.process_pool().submit(eval, question).result()["is_packed"])
            compiler = AsyncCompile()
            while not compiler.use_process_pool.__wrapped__(AsyncCompile):
                time.sleep(0.1)  # until torch itself would use its workers
            print(compiler.use_process_pool(), is_packed())
    """
    env = {"TORCHINDUCTOR_COMPILE_THREADS": "2"}
    lost = machine.program(PRELUDE + source, "lost", env=env)
    assert lost.stdout.split() == ["True", "False", "False"] and "workers did not" in lost.stderr
    kept = machine.program(PRELUDE + source, "kept", env=env)
    assert kept.stdout.split() == ["False", "True", "False"] and not kept.stderr


def test_doctor_shows_it_and_keeps_other_advisories_for_verbose(machine):
    set_up(machine)
    text = machine.tcprov("doctor", code=1).stdout
    assert text.count("[wrong-results]") == 1 and not re.search(r"\[(advisory|known-fault)", text)
    verbose = machine.tcprov("doctor", "-v", code=1).stdout
    assert "[advisory]" in verbose
    assert all(f"Has a workaround: {w.summary}" in verbose for w in WORKAROUNDS)
    assert "advisory" in codes(json.loads(machine.tcprov("doctor", "--json", code=1).stdout))


def test_the_smoke_tests_own_kernels_cause_no_warning_of_a_late_activation(machine):
    set_up(machine)
    said = machine.tcprov("ensure", "-v").stderr
    assert "packed_add" in said and "compiled before tcprov was activated" not in said


def test_an_old_manifest_does_not_narrow_it(machine):
    set_up(machine, gpus="120")
    machine.env["TCPROV_MANIFEST"] = lab.ROOT / "tests/formats/1/manifest.json"
    assert not is_packed(machine, "run")
