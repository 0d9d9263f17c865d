"""`tcprov verify` on real graphs: it flags those that are wrong, and no others."""

import lab
import pytest
from gpu_lab import PROGRAMS, import_first, verify
from verifying import PLANTED, layers

pytestmark = pytest.mark.gpu
CASES = lab.ROOT / "tests/programs/graphs"
TORCHRUN = ("-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2")
MODELS = [
    *("lora", "lora-gemma", "qwen", "experts", "trainer", "lengths", "generation", "two-ranks"),
    *("resnet", "convnext", "swin", "gpt2", "checkpointing", "optimizer", "reduce-overhead"),
    *("flex", "max-autotune", "liger"),
]


@pytest.mark.parametrize("name", MODELS)
def test_real_code_raises_no_false_alarm(gpu, name):
    if name == "liger":
        import_first(gpu, lab.layer("liger-kernel"))
    launcher = TORCHRUN if name == "two-ranks" else ()
    result, run = verify(gpu, *launcher, PROGRAMS / "real_models.py", name)
    graphs, kernels = result["graphs"], result["kernels"]
    assert {record["verdict"] for record in graphs + kernels} == {"agreed"}, run.stderr
    assert kernels and (graphs or name == "liger")  # Liger's kernels are launched directly
    print(
        f"{name}: {len(graphs)} graphs in {sum(graph['checks'] for graph in graphs)} checks;",
        f"{len(kernels)} kernels, {sum(kernel['is_exact'] for kernel in kernels)} bit for bit,",
        f"at most {max(kernel['share_of_tolerance'] for kernel in kernels):.2f} of the tolerance",
    )


@pytest.mark.parametrize("fault", ["cosine", "epsilon", "epsilon-bfloat16"])
def test_a_fault_that_is_planted_in_a_llama_is_found(gpu, fault):
    result, run = verify(gpu, PROGRAMS / "real_models.py", f"wrong-{fault}", code=1)
    assert (layers(result), result["differed"]) == ({"forward": "inductor"}, 1), run.stderr
    print(f"{fault}:", *result["graphs"][0]["results"], sep="\n")


@pytest.mark.parametrize("options", [[], ["--no-workarounds"]])
def test_a_fault_of_inductor_is_told_from_one_of_ptxas(gpu, options):
    result, run = verify(gpu, PROGRAMS / "exact_functions.py", options=options, code=1)
    expected = {"wrong_in_inductor": "inductor", "wrong_in_ptxas": "ptxas" if options else "agreed"}
    assert layers(result) == expected, run.stderr


def test_each_planted_fault_is_found_in_its_layer(gpu):
    result, run = verify(gpu, CASES / "planted.py", "cuda", code=1)
    assert layers(result) == PLANTED, run.stderr


def test_sound_programs_are_neither_flagged_nor_changed(gpu):
    gpu.env["TORCHINDUCTOR_DETERMINISTIC"] = "1"  # this leaves one configuration for each reduction
    program = (CASES / "sound.py", "cuda")
    result, run = verify(gpu, *program, options=["--only", "graphs"])
    assert set(layers(result).values()) == {"agreed"}, run.stderr
    assert run.stdout == gpu.tcprov("run", "--", gpu.python, *program).stdout


def test_a_check_that_does_not_fit_leaves_the_program_able_to_go_on(gpu):
    source = (
        "import torch; x = torch.ones(1 << 28, device='cuda');"
        "torch.cuda.set_per_process_memory_fraction(2.5 * x.nbytes / torch.cuda.mem_get_info()[1]);"
        "step = torch.compile(lambda x: x + 1); print([step(x)[0].item() for _ in range(3)])"
    )
    result, run = verify(gpu, "-c", source, code=1)
    assert (run.stdout, result["exit_code"]) == ("[2.0, 2.0, 2.0]\n", 0), run.stderr
    assert [graph["failure"] for graph in result["graphs"]] == ["memory"]
