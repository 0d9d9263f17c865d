"""Ratios of whole processes, measured side by side. Run by `make bench`.

Each figure is the median of runs that alternate with their baseline. --gpu, --first-start,
--no-bytecode, --verify, --workarounds, --last-resorts and --warp-specialised each measure some rows
that need a GPU instead, with this interpreter's own torch.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import lab
from machine import Machine
from server import Index

ACTIVATE = "import tcprov; tcprov.activate()"
LAST_RESORTS = ("another target", "nvJitLink", "newer driver")
COMPILE = (
    "import torch; torch.compile(lambda x: (x * 2 + 1).softmax(-1))(torch.randn(8, 64).to({!r}))"
)


def seconds(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def medians(actions, runs, reset=lambda: None, warms_up=True):
    """Time the actions in turns, after a round to warm up, and return each one's median in ms."""
    times = [[] for _ in actions]
    for _ in range(runs + warms_up):
        for action, kept in zip(actions, times, strict=True):
            reset()
            kept.append(seconds(action))
        if not warms_up:  # a long run that is cut short should leave something
            print(*(f"{kept[-1]:.2f}" for kept in times), file=sys.stderr, flush=True)
    return [statistics.median(kept[-runs:]) * 1e3 for kept in times]


def print_row(title, ours, theirs, limit):
    digits = 3 if ours < 10 else 1
    ratio = f"{ours / theirs:.3f}{'' if ours / theirs <= limit else ' MISSED'}"
    print(
        f"| {title} | {ours:.{digits}f} ms | {theirs:.{digits}f} ms | {ratio} | {limit} |",
        flush=True,
    )


def compare(title, work, baseline, limit, runs, reset=lambda: None):
    print_row(title, *medians([work, baseline], runs, reset), limit)


def emptier(*folders):
    def empty():
        for folder in folders:
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()

    return empty


def install_wheel(machine):
    """As a user has it: no editable install's path hooks in the baseline."""
    layers = lab.triton("3.4.0", as_published=True)
    machine.python = str(lab.environment(machine.folder / "env", layers))
    command = [lab.UV, "pip", "install", "-q", "--compile-bytecode", "--python", machine.python]
    subprocess.run([*command, lab.ROOT], check=True)
    return Path(machine.python).with_name("tcprov")


def cached_calls(machine, tcprov, python_with_torch):
    def python(code, interpreter=machine.python, **named):
        return lambda: machine.run(interpreter, "-c", code, **named)

    # Most users name no cache folder, and finding the default one takes another import.
    default_cache = {"TCPROV_CACHE_DIR": None}
    ensure = lambda: machine.run(tcprov, "ensure", env=default_cache)  # noqa: E731
    actions = [python("pass"), python(ACTIVATE, env=default_cache), ensure]
    actions += [python(code, python_with_torch) for code in ("pass", "import torch")]
    bare, activating, ensuring, other_bare, importing = medians(actions, 30)
    torch = importing - other_bare
    print_row("what a cached `activate()` adds / `import torch`", activating - bare, torch, 0.04)
    print_row("what a cached `tcprov ensure` adds / `import torch`", ensuring - bare, torch, 0.08)

    machine.run(tcprov, "ensure")
    crowded = shutil.copytree(machine.cache, machine.folder / "crowded")
    [plan] = crowded.glob("*/receipts/*")
    for number in range(1000):
        shutil.copy(plan, plan.with_name(f"{number:016x}.json"))
    among = lambda: machine.run(machine.python, "-c", ACTIVATE, env={"TCPROV_CACHE_DIR": crowded})  # noqa: E731
    compare("cached `activate()`, 1,000 plans / one", among, python(ACTIVATE), 1.05, 60)

    start_up(machine, tcprov)


def start_up(machine, tcprov):
    names = ("plain", "installed", "hooked")
    plain, installed, hooked = (lab.environment(machine.folder / name, []) for name in names)
    for python in (installed, hooked):
        lab.call(lab.UV, "pip", "install", "--python", python, lab.ROOT)
    machine.run(tcprov, "hook", "install", "--python", hooked)
    for python, what, limit in ((installed, "tcprov installed", 1.05), (hooked, "the hook", 1.1)):
        starts = (lambda p=p: machine.run(p, "-c", "pass") for p in (python, plain))
        compare(f"start-up with {what} / without", *starts, limit, 500)


def downloads(machine, tcprov):
    target = machine.folder / "target"
    reset, wheel = emptier(machine.cache, target), "nvidia-cuda-nvcc-cu12==12.9.86"
    pip = [sys.executable, "-m", "pip", "install", "--no-cache-dir", "--disable-pip-version-check"]
    own = {**lab.MACHINE_ENV, "TCPROV_INDEX_URL": None}
    compare(
        "`install ptxas==12.9` / pip, the machine's index",
        lambda: machine.run(tcprov, "install", "ptxas==12.9", env=own),
        lambda: machine.run(*pip, "--target", target, wheel, env=own),
        0.5,
        7,
        reset,
    )
    machine.index.rate = 100e6 / 8
    uv = [lab.UV, "pip", "install", "--no-cache", "--no-config", "--python", machine.python]
    compare(
        "the same / uv, loopback at 100 Mbit/s",
        lambda: machine.run(tcprov, "install", "ptxas==12.9"),
        lambda: machine.run(*uv, "--index-url", machine.index.url, "--target", target, wheel),
        0.6,
        3,
        reset,
    )
    machine.index.rate = float("inf")


def long_log(machine, tcprov):
    """Time `explain` on a log of 1 GB, whose cause is on its last line."""
    line = "[rank{}]: 2026-01-02 03:04:{:02} step {}: loss {:.4f}, learning rate 3e-4\n"
    block = "".join(line.format(n % 64, n % 60, n, 1 / n) for n in range(1, 100_000)).encode()
    with (machine.folder / "job.log").open("wb") as log:
        log.writelines([block] * (10**9 // len(block) + 1))
        log.write(b"RuntimeError: Failed to find C compiler")
    [time_taken] = medians([lambda: machine.run(tcprov, "explain", "job.log")], 3)
    print(f"| `explain` on a log of 1 GB | {time_taken:.1f} ms | | | |", flush=True)
    (machine.folder / "job.log").unlink()


def toolkits(machine, tcprov):
    def cold_with(count):
        folders = [machine.folder / f"toolkit-{number}" for number in range(count)]
        for folder in folders:
            if not folder.exists():
                lab.breakable_copy(lab.ptxas("12.4").parent, folder)
        env = {"PATH": ":".join([*map(str, folders), "/usr/bin"]), "TCPROV_NO_SYSTEM": None}
        return lambda: machine.run(tcprov, "ensure", env=env)

    compare(
        "cold `ensure`, 30 toolkits / 3", cold_with(30), cold_with(3), 10, 3, emptier(machine.cache)
    )


def crowd(machine, command, reset):
    def start(count):
        for process in [machine.start(*command) for _ in range(count)]:
            process.communicate()
            assert process.returncode == 0

    title = f"64 cold starts / one, on {len(os.sched_getaffinity(0))} cores"
    compare(title, lambda: start(64), lambda: start(1), 1.5, 2, reset)


def inherit(machine):
    inherited = ("LD_LIBRARY_PATH", "PYTHONPATH", "PYTHONPYCACHEPREFIX")
    machine.env.update({name: os.environ[name] for name in inherited if name in os.environ})


def first_start(machine):
    """As in a new container: every cache is empty."""
    bare = COMPILE.format("cpu")
    compare(
        "first `activate()` and compile / that compile alone",
        lambda: machine.run(machine.python, "-c", f"{ACTIVATE}; {bare}"),
        lambda: machine.run(machine.python, "-c", bare),
        1.2,
        3,
        emptier(machine.cache, machine.home, machine.folder / "tmp"),
    )


def container_starts(machine, rounds):
    """Time a new container's first training step: by each way in, with an image, with a volume."""
    from gpu_lab import PROGRAMS, build_image, compiled_files

    program, folder = str(PROGRAMS / "first_step.py"), machine.folder
    plain, hooked = (str(lab.environment(folder / name, [], True)) for name in ("plain", "hooked"))
    machine.python = plain
    machine.run(hooked, "-m", "tcprov", "hook", "install")
    build_image(machine)
    image = machine.cache.rename(folder / "image")
    empty = emptier(machine.cache, machine.home, folder / "tmp")

    def reset():
        empty()
        shutil.rmtree(folder / "copy", ignore_errors=True)
        shutil.copytree(image, folder / "copy")

    def under_run(*options, **env):
        return lambda: machine.tcprov("run", *options, "--", plain, program, env=env)

    activating = f"{ACTIVATE}; import runpy; runpy.run_path({program!r}, run_name='__main__')"
    with_volume = ("--kernel-cache", folder / "volume")

    def second_container():
        """Its home, temporary folder and tcprov's cache are empty, and its names differ."""
        machine.prefix = ["unshare", "-ru", "/bin/sh", "-c", 'hostname second && exec "$@"', "sh"]
        under_run(*with_volume, USER="second")()
        machine.prefix = []

    starts = {
        "first start, by `activate()`": (lambda: machine.run(plain, "-c", activating), 1.2),
        "first start, by `run`": (under_run(), 1.2),
        "first start, by the hook": (lambda: machine.run(hooked, program), 1.2),
        "first start, in the recipe's image": (under_run(TCPROV_CACHE_DIR=folder / "copy"), 1.2),
        "second container, with `--kernel-cache`": (second_container, 0.7),
    }
    under_run(*with_volume)()  # this is the first container, and it warms the disk's cache too
    kept = compiled_files(folder / "volume")
    actions = [lambda: machine.run(plain, program), *(start for start, _ in starts.values())]
    baseline, *times = medians(actions, rounds, reset, warms_up=False)
    for (title, (_, limit)), ours in zip(starts.items(), times, strict=True):
        print_row(f"{title} / first start without tcprov", ours, baseline, limit)
    assert compiled_files(folder / "volume", machine.home, folder / "tmp") == kept


def starts_without_bytecode(machine, rounds):
    """Time containers of an image with no bytecode. Both sides keep their kernels on a volume."""
    from gpu_lab import PROGRAMS, build_image

    program, folder = str(PROGRAMS / "first_step.py"), machine.folder
    python = machine.python = str(lab.environment(folder / "env", [], True))
    # tcprov lies in site-packages, as uv would install it.
    installed, uncompiled = lab.site_packages(python) / "tcprov", shutil.ignore_patterns("*.pyc")
    shutil.copytree(lab.ROOT / "src/tcprov", installed, ignore=uncompiled)
    shutil.copy(lab.MANIFEST, installed)
    others = machine.env.get("PYTHONPATH", "").replace(str(lab.ROOT / "src"), "").strip(":")
    machine.env.update(PYTHONDONTWRITEBYTECODE="1", PYTHONPYCACHEPREFIX=None, PYTHONPATH=others)
    has_bytecode = {"PYTHONDONTWRITEBYTECODE": None, "PYTHONPYCACHEPREFIX": folder / "bytecode"}
    print(f"`ensure` took {seconds(lambda: build_image(machine)):.1f} s.", file=sys.stderr)
    print(machine.tcprov("cache", "list").stdout, file=sys.stderr)
    image = machine.cache.rename(folder / "image")

    def container(volume, with_tcprov, is_first=False, from_image=False, **env):
        """Return the seconds of one start, with an empty home and an empty temporary folder."""
        emptier(machine.cache, machine.home, folder / "tmp", *[folder / volume] * is_first)()
        if from_image:
            shutil.copytree(image, machine.cache, dirs_exist_ok=True)
        command = [python, program]
        if with_tcprov:
            command[:0] = [python, "-m", "tcprov", "run", "--kernel-cache", folder / volume, "--"]
        else:
            env["TRITON_CACHE_DIR"] = folder / volume / "triton"
            env["TORCHINDUCTOR_CACHE_DIR"] = folder / volume / "inductor"
        return seconds(lambda: machine.run(*command, env=env))

    def one_round(number):
        first = container("ours", True, is_first=True), container("theirs", False, is_first=True)
        second = container("ours", True), container("theirs", False)
        after_ensure = container("third", True, is_first=True, from_image=True), first[1]
        if not number:
            container("ours", True, **has_bytecode)  # this writes Python's own bytecode
        compiled = (
            container("ours", True, **has_bytecode),
            container("theirs", False, **has_bytecode),
        )
        pairs = first, second, after_ensure, compiled
        print(*(f"{ours:.1f}/{theirs:.1f}" for ours, theirs in pairs), file=sys.stderr, flush=True)
        return pairs

    limits = {
        "no bytecode, first start": 1.1,
        "no bytecode, second container": 0.55,
        "no bytecode, first container of an image that ran `ensure`": 0.7,
        "with bytecode, second container": 1.1,
    }
    results = [one_round(number) for number in range(rounds)]
    for (title, limit), pairs in zip(limits.items(), zip(*results, strict=True), strict=True):
        ours, theirs = (statistics.median(side) * 1e3 for side in zip(*pairs, strict=True))
        print_row(f"{title} / the same without tcprov", ours, theirs, limit)


def on_gpu(machine):
    reset = emptier(machine.cache, machine.home, machine.folder / "tmp")
    bare = lambda: machine.run(machine.python, "-c", COMPILE.format("cuda"))  # noqa: E731
    compare(
        "cold `ensure`, healthy / a first compile",
        lambda: machine.tcprov("ensure"),
        bare,
        1.3,
        3,
        reset,
    )

    def fetching():
        assert machine.ensure("--ptxas", "12.4")["downloaded_bytes"]

    compare("the same, with a download", fetching, bare, 1.6, 2, reset)
    machine.env["WORLD_SIZE"] = "64"
    crowd(machine, [machine.python, "-c", ACTIVATE], reset)
    doctor = lambda: machine.tcprov("doctor")  # noqa: E731
    importing = lambda: machine.run(machine.python, "-c", "import torch")  # noqa: E731
    compare("`doctor` / `import torch`", doctor, importing, 1.5, 3)


def last_resorts(folder, index):
    """Time each last resort in turns with Inductor as installed, with empty caches."""
    from gpu_lab import PROGRAMS, force

    def machine_for(name):
        machine = Machine(Path(tempfile.mkdtemp(dir=folder)), index)
        inherit(machine)
        if name:
            force(machine, name)
            machine.env = machine.environment(machine.ensure("--strict")["env"])
        return machine

    def figures(machine):
        names = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
        caches = {name: tempfile.mkdtemp(dir=machine.folder) for name in names}
        run = machine.run(machine.python, PROGRAMS / "time_step.py", env=caches)
        return json.loads(run.stdout.splitlines()[-1])

    print("| Inductor | Step, ms | Flex attention, ms | Compile, s |\n|---|---|---|---|")
    machines = {name: machine_for(name) for name in (None, *LAST_RESORTS)}
    runs = {name: [] for name in machines}
    for _ in range(3):
        for name, machine in machines.items():
            runs[name].append(figures(machine))
            # The whole takes many minutes, and a run that is cut short should leave something.
            print(name or "as installed", *runs[name][-1], file=sys.stderr, flush=True)
    medians = {
        name: [statistics.median(column) for column in zip(*results, strict=True)]
        for name, results in runs.items()
    }
    for name, values in medians.items():
        pairs = zip(values, medians[None], strict=True)
        cells = " | ".join(f"{value:.2f} ({value / usual:.3f})" for value, usual in pairs)
        print(f"| {name or 'as installed'} | {cells} |", flush=True)


def warp_specialised(machine):
    """Time a warp-specialised matmul as nvJitLink assembles it, in turns with ptxas."""
    from gpu_lab import PROGRAMS, force

    as_installed = dict(machine.env)
    force(machine, "nvJitLink")
    with_nvjitlink = machine.environment(machine.ensure("--strict")["env"])

    def milliseconds(env):
        machine.env = env
        return float(machine.run(machine.python, PROGRAMS / "new_kernels.py", "time").stdout)

    runs = [(milliseconds(with_nvjitlink), milliseconds(as_installed)) for _ in range(3)]
    ours, theirs = map(statistics.median, zip(*runs, strict=True))
    print(f"nvJitLink {ours:.3f} ms, ptxas {theirs:.3f} ms, ratio {ours / theirs:.2f}")


def workarounds(machine):
    """Time three workloads with the workarounds, in turns with `--no-workarounds`."""
    from gpu_lab import PROGRAMS

    processes = []
    for options in ((), ("--no-workarounds",)):
        names = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
        caches = {name: tempfile.mkdtemp(dir=machine.folder) for name in names}
        program = (machine.python, PROGRAMS / "time_workarounds.py")
        argv = (machine.python, "-m", "tcprov", "run", *options, "--", *program)
        processes.append(machine.start(*argv, env=caches, stdin=subprocess.PIPE, stderr=None))
    rewritten = [json.loads(process.stdout.readline()) for process in processes]
    print("Kernels rewritten in each workload, with and without:", *rewritten, file=sys.stderr)

    def milliseconds(process):
        print(file=process.stdin, flush=True)
        return json.loads(process.stdout.readline())

    rounds = [list(map(milliseconds, processes)) for _ in range(31)]
    for process in processes:
        process.communicate()
    for number, title in enumerate(("a training step", "flex attention", "dequantising")):
        ours, theirs = (statistics.median(r[side][number] for r in rounds) for side in (0, 1))
        print_row(f"{title}, with the workarounds / without", ours, theirs, 1.02)


def verifying(machine, model):
    """Measure `verify` against `run`: what its checks take, and a step once all is checked."""
    from gpu_lab import PROGRAMS

    program = ("--", machine.python, PROGRAMS / "real_models.py", model, "--time")
    machine.ensure()
    processes, costs = [], []
    for command in (["run"], ["verify", "--only", "kernels", "--json", "result.json"], ["verify"]):
        names = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
        caches = {name: tempfile.mkdtemp(dir=machine.folder) for name in names}
        argv = (machine.python, "-m", "tcprov", *command, *program)
        processes.append(machine.start(*argv, env=caches, stdin=subprocess.PIPE, stderr=None))
        costs.append(json.loads(processes[-1].stdout.readline()))
        cost = costs[-1]
        print(
            f"{model} under `{' '.join(command[:3])}`: {cost['first']:.1f} s for the first step",
            f"and {cost['next_two']:.1f} s for the next two, with {cost['gpu_bytes'] / 1e9:.2f} GB",
            f"on the GPU and {cost['host_bytes'] / 1e9:.2f} GB on the host.",
        )

    def step_seconds(process):
        print(file=process.stdin, flush=True)
        return float(process.stdout.readline())

    # The two programs take turns, since a shared machine's speed drifts within a minute.
    rounds = [list(map(step_seconds, (processes[0], processes[2]))) for _ in range(31)]
    step, checked_step = map(statistics.median, zip(*rounds, strict=True))
    for process in processes:
        process.communicate()
        assert not process.returncode
    print_row(f"a step of {model} under `verify` / `run`", checked_step * 1e3, step * 1e3, 1.1)
    kernels = json.loads((machine.folder / "result.json").read_text())["agreed"]
    each = (costs[1]["first"] - costs[0]["first"]) / kernels
    print(f"Each of {kernels} kernels added {each:.3f} s, and at most 0.3 s is allowed.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--first-start", type=int, nargs="?", const=3, metavar="ROUNDS")
    parser.add_argument("--no-bytecode", type=int, nargs="?", const=3, metavar="ROUNDS")
    parser.add_argument("--last-resorts", action="store_true")
    parser.add_argument("--workarounds", action="store_true")
    parser.add_argument("--warp-specialised", action="store_true")
    parser.add_argument("--verify", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Index() as index:
        if arguments.last_resorts:
            return last_resorts(Path(folder), index)
        machine = Machine(Path(folder), index)
        if arguments.warp_specialised:
            inherit(machine)
            return warp_specialised(machine)
        print("| Work / baseline | Work | Baseline | Ratio | At most |\n|---|---|---|---|---|")
        if arguments.workarounds:
            inherit(machine)
            return workarounds(machine)
        if arguments.no_bytecode:
            inherit(machine)
            return starts_without_bytecode(machine, arguments.no_bytecode)
        if arguments.verify:
            inherit(machine)
            for model in ("lora", "flex", "large"):
                verifying(machine, model)
            return None
        if arguments.gpu or arguments.first_start:
            inherit(machine)
            if arguments.gpu:
                return on_gpu(machine)
            return container_starts(machine, arguments.first_start)
        on_cpu = Machine(Path(tempfile.mkdtemp(dir=folder)), index)
        layers = [*lab.triton("3.8.0", as_published=True), *lab.torch("2.14.1")]
        on_cpu.python = str(lab.environment(on_cpu.folder / "env", layers, with_tcprov=True))
        first_start(on_cpu)
        machine.target("sm_121", "13.0")
        tcprov = install_wheel(machine)
        cached_calls(machine, tcprov, on_cpu.python)
        downloads(machine, tcprov)
        long_log(machine, tcprov)
        toolkits(machine, tcprov)
        crowd(machine, [machine.python, "-c", ACTIVATE], emptier(machine.cache))


if __name__ == "__main__":
    main()
