"""`tcprov verify` on real kernels: it flags those that are wrong, and no others."""

import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import lab
import pytest
import ways
from gpu_lab import PROGRAMS, force, use_triton, verify
from machine import INTERRUPTIBLE

pytestmark = pytest.mark.gpu
ODD_KERNELS = lab.ROOT / "tests/programs/odd_kernels.py"
FUNCTIONS, PROCESSES = 100, 4
SKIPPED = {
    "pointer_table": "makes pointers",
    "loading_assembly": "inline assembly",
    "cooperative": "cooperative",
    "waiting": "may wait",
    "order_of_arrival": "order in which",
    "captured": "capture",
    "too_large": "do not fit",
    "host_descriptor": "descriptor",
}
ONLY_KERNELS = ("--only", "kernels")


def with_verdict(result, verdict):
    return {kernel["name"]: kernel for kernel in result["kernels"] if kernel["verdict"] == verdict}


@pytest.mark.parametrize("triton", ["3.3.1", "3.4.0", "3.5.1", "own", "3.7.1", "3.8.0", "3.9.0"])
def test_hand_written_kernels_are_checked_or_skipped_and_memory_is_untouched(gpu, triton):
    use_triton(gpu, triton)
    options = ("--no-workarounds", "--ptxas", lab.ptxas("12.9"))
    result, run = verify(gpu, ODD_KERNELS, "--miscompiled", options=options, code=1)
    assert result["exit_code"] == 0 and not result["problems"], run.stderr
    skipped = with_verdict(result, "skipped")
    assert set(skipped) == set(SKIPPED) - {"host_descriptor" if triton == "3.3.1" else ""}, (
        run.stderr
    )
    assert all(SKIPPED[name] in kernel["reason"] for name, kernel in skipped.items()), run.stderr
    assert set(with_verdict(result, "differed")) == {"packed_add", "packed_add_pair"}, run.stderr
    assert result["agreed"] == (7 if triton == "3.3.1" else 8)


def test_a_difference_comes_with_a_cure_that_works_and_files_that_rebuild_it(gpu):
    gpu.env["PATH"] += f":{lab.ptxas('13.3').parent}"
    gpu.env.update(TCPROV_NO_SYSTEM=None, TRITON_PTXAS_PATH=lab.ptxas("12.9"))
    program = (ODD_KERNELS, "--miscompiled")
    result, run = verify(gpu, *program, options=["--no-workarounds"], code=1)
    print(run.stderr)
    kernel = with_verdict(result, "differed")["packed_add"]
    assert (kernel["wrong_values"], kernel["values"]) == (128, 128)
    assert "smoke_kernels.py:" in kernel["source"]
    assert {"change": "workarounds", "agrees": True} in kernel["alternatives"]
    assert f"`--ptxas {lab.ptxas('13.3')}`" in run.stderr
    gpu.run("sh", "-e", "commands.sh", cwd=kernel["files"])
    assert len({path.read_bytes() for path in Path(kernel["files"]).glob("*.cubin")}) == 2
    options = ("--no-workarounds", "--ptxas", lab.ptxas("13.3"))
    assert "packed_add" in with_verdict(verify(gpu, *program, options=options, code=1)[0], "agreed")
    cured, _ = verify(gpu, *program, code=1)  # the kernel `too_large` makes the run incomplete
    assert not cured["differed"] and "packed_add_pair" in with_verdict(cured, "agreed")


@pytest.mark.parametrize("triton", ["own", "3.7.1"])
def test_every_wrong_slicing_function_is_flagged_and_none_with_the_workaround(gpu, triton):
    use_triton(gpu, triton)
    count = FUNCTIONS // PROCESSES

    def runs(*options):
        def one(first):
            program = (PROGRAMS / "slicing.py", str(first), str(count), "--files")
            return verify(gpu, *program, options=[*ONLY_KERNELS, *options], code=None)

        with ThreadPoolExecutor(PROCESSES) as threads:
            return list(threads.map(one, range(0, FUNCTIONS, count)))

    wrong = flagged = 0
    for result, run in runs("--no-workarounds"):
        differed = [k for k in result["kernels"] if k["verdict"] == "differed"]
        sources = {kernel["source"].rpartition(":")[0] for kernel in differed}
        files = ways.outcome(run)["files"]
        assert all(sources.intersection(paths) for paths in files), (files, run.stderr)
        assert all({"change": "workarounds", "agrees": True} in k["alternatives"] for k in differed)
        wrong, flagged = wrong + len(files), flagged + len(differed)
    cured = runs()
    agreed = sum(result["agreed"] for result, _ in cured)
    print(f"{triton}: {wrong} wrong functions, {flagged} kernels flagged; then {agreed} agreed")
    assert wrong and agreed >= FUNCTIONS
    assert all(result["passed"] and not result["skipped"] for result, _ in cured)
    assert not any(ways.outcome(run)["wrong"] for _, run in cured)


def test_warm_caches_hide_no_kernel_and_results_are_unchanged(gpu):
    gpu.env["TORCHINDUCTOR_DETERMINISTIC"] = "1"  # this leaves one configuration for each reduction
    program = PROGRAMS / "first_step.py"
    plain = ways.start(gpu, "run", program).stdout
    warm, run = verify(gpu, program)
    assert {graph["verdict"] for graph in warm["graphs"]} == {"agreed"}
    assert run.stdout == plain and not warm["skipped"]
    caches = {name: gpu.folder / name for name in ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")}
    cold, _ = verify(gpu, program, env=caches)
    assert set(with_verdict(warm, "agreed")) == set(with_verdict(cold, "agreed"))
    assert any("backward" in name for name in with_verdict(warm, "agreed"))
    # Only Inductor's cache of graphs is warm here.
    half, _ = verify(gpu, program, env={**caches, "TRITON_CACHE_DIR": gpu.folder / "empty"})
    assert set(with_verdict(half, "agreed")) == set(with_verdict(cold, "agreed"))
    limited, _ = verify(gpu, program, options=["--kernels", "3"])
    assert (len(limited["kernels"]), limited["reached_limit"]) == (3, True)


def test_a_cpp_wrapper_hides_no_kernel_when_its_cache_is_warm(gpu):
    source = "import torch; torch.compile(torch.sin)(torch.ones(9).cuda())"
    gpu.env.update(TCPROV_NO_SYSTEM=None, TORCHINDUCTOR_CPP_WRAPPER="1")
    gpu.env["PATH"] += f":{lab.toolkit_on_path()}/bin"
    ways.start(gpu, "run", "-c", source)
    result, run = verify(gpu, "-c", source, options=ONLY_KERNELS)
    assert result["agreed"] and not result["problems"], run.stderr


def test_every_rank_is_checked(gpu):
    torchrun = ("-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2")
    options = ("--no-workarounds", "--ptxas", lab.ptxas("12.9"))
    result, run = verify(gpu, *torchrun, PROGRAMS / "two_ranks.py", options=options, code=1)
    assert result["exit_code"] == 0, run.stderr
    assert with_verdict(result, "differed")["packed_add"]["processes"] == ["rank 1"]
    [inductors] = with_verdict(result, "agreed").values()
    assert inductors["processes"] == ["rank 0", "rank 1"]


@pytest.mark.parametrize("resort", ["another target", "nvJitLink"])
def test_the_reference_is_assembled_through_the_adapter_too(gpu, resort):
    force(gpu, resort)
    result, run = verify(gpu, PROGRAMS / "slicing.py", "0", "3")
    assert result["agreed"] >= 3 and not result["skipped"], run.stderr


def test_a_faulting_reference_is_reported(gpu):
    (gpu.folder / "wild.py").write_text(
        "import torch, triton, triton.language as tl\n"
        "@triton.jit\n"
        "def wild(x, far): tl.store(x + far, 1)\n"
        "wild[(1,)](torch.zeros(1, device='cuda'), 1 << 44); torch.cuda.synchronize()\n"
    )
    result, run = verify(gpu, "wild.py", code=1)
    assert "unoptimised assembly of wild faulted" in result["problems"][0], run.stderr


def test_ctrl_c_still_gives_the_summary(gpu):
    source = "import torch, time; torch.compile(torch.sin)(torch.ones(9).cuda())"
    program = (gpu.python, "-uc", f"{source}; print('running'); time.sleep(300)")
    process = gpu.start(gpu.python, "-m", "tcprov", "verify", "--", *program, **INTERRUPTIBLE)
    assert process.stdout.readline() == "running\n"
    process.send_signal(signal.SIGINT)
    stderr = process.communicate()[1]
    # The status is the program's own. After a compile, Python exits with 1 and not by the signal.
    assert "KeyboardInterrupt" in stderr and "1 kernel agreed" in stderr and process.returncode
