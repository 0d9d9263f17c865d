"""A success is cached while its inputs stay the same. A failure expires soon."""

import json
import os
import signal
import time

import lab
import pytest
from machine import INTERRUPTIBLE, QUICKER, codes, finding, script

from tcprov.cache import plans

LATER = "import time; now = time.time(); time.time = lambda: now + 301\n"
ACTIVATE = "import tcprov, json; print(json.dumps(tcprov.activate().to_dict()))"


@pytest.fixture
def healthy(machine):
    machine.install("3.4.0")
    machine.target(80, "12.8")
    return machine


def failing_once(machine, program, action):
    """A wrapper that does `action` at the first real piece of work, and never again."""
    mark = machine.folder / "has-failed"
    once = f"[ -e {mark} ] || {{ : > {mark}; {action}; }}"
    text = f'case "$1" in --version|--help) ;; *) {once};; esac\nexec {program} "$@"'
    return script(machine.folder / "once" / os.path.basename(program), text)


@pytest.mark.parametrize(
    ("variable", "action"),
    [
        ("TRITON_PTXAS_PATH", "kill -KILL $PPID"),
        ("TRITON_PTXAS_PATH", "kill -KILL $$"),
        ("CC", "kill -TERM $$"),
        ("CC", "echo 'virtual memory exhausted: Cannot allocate memory' >&2; exit 1"),
    ],
)
def test_a_probe_that_is_killed_shows_nothing(healthy, variable, action):
    program = lab.ptxas("12.8") if "PTXAS" in variable else "/usr/bin/gcc"
    healthy.env[variable] = failing_once(healthy, program, action)
    report = healthy.ensure()
    assert (report["status"], codes(report)) == ("unchecked", ["probe-killed"])
    assert set(report["env"]) == {"TCPROV_SPLIT_PACKED_ADDS", "TCPROV_MANAGED"}
    assert healthy.ensure()["status"] == "ready" and not healthy.index.requests


def test_a_temporary_folder_that_fills_during_the_check(healthy, mounts):
    fill = 'cat /dev/zero > "$TMPDIR/ballast" 2>/dev/null; exit 1'
    healthy.env["TRITON_PTXAS_PATH"] = failing_once(healthy, lab.ptxas("12.8"), fill)
    healthy.mount(healthy.folder / "tmp", "size=80m")
    assert healthy.ensure()["status"] == "unchecked"
    assert healthy.ensure()["status"] == "ready"


def test_a_variable_that_breaks_triton_is_named_and_its_failure_goes_with_it(healthy):
    broken = {"TRITON_OVERRIDE_ARCH": "sm_90", "TRITON_PRINT_AUTOTUNING": "1"}
    assert lab.witness(healthy.python, 80, healthy.environment(broken)) is None
    text = finding(healthy.ensure(env=broken), "smoke-failed")
    assert "unset or correct TRITON_OVERRIDE_ARCH:" in text
    assert healthy.ensure()["status"] == "ready"


def test_a_variable_that_breaks_gcc_is_named(healthy):
    report = healthy.ensure("--offline", env={"GCC_EXEC_PREFIX": "/nowhere/"})
    assert "It works without GCC_EXEC_PREFIX" in finding(report, "compiler-missing")
    assert healthy.ensure("--offline")["status"] == "ready"


def test_a_variable_that_breaks_torch_is_named_with_its_cause(machine):
    machine.install(torch="2.14.1")
    text = finding(machine.ensure(env={"TORCH_LOGS": "recompile"}), "torch-broken")
    assert "Invalid log settings: recompile" in text and "correct TORCH_LOGS" in text
    assert machine.ensure(env=QUICKER)["status"] == "ready"


def test_a_card_that_does_not_start_is_cached_for_this_node_alone(machine):
    """As under MIG with no instance: the kernel lists the card, and cuInit says 100."""
    machine.install("3.4.0")
    machine.add_gpus(80, init=f'if (!access("{machine.folder}/no-instance", F_OK)) return 100')

    def on_node(name):
        patch = f"""
            import os, tcprov.cache.hardware as hardware
            hardware.cards = lambda *_: [{{"Model": "A100"}}]
            uname = os.uname()
            os.uname = lambda: type(uname)((uname[0], {name!r}, *uname[2:]))
        """
        return json.loads(machine.program(ACTIVATE, env=machine.patching(patch)).stdout)

    (machine.folder / "no-instance").touch()
    assert "no-gpu" in codes(on_node("sick"))
    [path] = machine.cache.glob("*/receipts/*")
    assert plans.read(str(path))[1].expires < time.time() + 301
    (machine.folder / "no-instance").unlink()
    report = on_node("healthy")
    assert (report["status"], codes(report)) == ("ready", [])


def test_a_failure_that_follows_from_the_plans_inputs_is_kept_and_says_so(machine):
    machine.install("2.1.0")
    machine.target(90, "11.8")
    assert codes(machine.ensure()) == ["driver-too-old"]
    run = machine.program(ACTIVATE, env=machine.patching(LATER))
    assert "Testing" not in run.stderr and "is cached" in run.stderr and "--refresh" in run.stderr


def test_an_nvcc_that_fails_does_not_expire_the_plan_for_the_rest(healthy):
    healthy.env.update(TCPROV_NVCC="1", TCPROV_DRIVER_CUDA="13.0")
    healthy.env["TCPROV_CONDA_CHANNEL"] = healthy.index.channel
    healthy.index.page_faults = [401]
    assert codes(healthy.ensure(), "error") == ["nvcc-unavailable"]
    run = healthy.program(ACTIVATE, env=healthy.patching(LATER))
    report = json.loads(run.stdout)
    assert (report["proof"], codes(report)) == ("compiled", ["nvcc-missing"])
    assert "Testing the compiler" not in run.stderr


def test_a_reproduced_advisory_with_no_canary_stands(machine):
    machine.install("3.5.1")
    machine.target(90, "12.8")
    manifest = json.loads(lab.MANIFEST.read_text())
    manifest["advisories"][0].update(triton=["3.0", None], canary=None)
    (machine.folder / "manifest.json").write_text(json.dumps(manifest))
    report = machine.ensure(
        "--strict", "--ptxas", "bundled", env={"TCPROV_MANIFEST": "manifest.json"}, code=1
    )
    assert codes(report, "warning") == ["wrong-results"]


def test_what_a_refresh_finds_beats_a_read_only_cache(healthy, mounts):
    ptxas = script(healthy.folder / "wrapper/ptxas", f'exec {healthy.folder}/real "$@"')
    (healthy.folder / "real").symlink_to(lab.ptxas("12.8"))
    healthy.env["TRITON_PTXAS_PATH"] = ptxas
    assert healthy.ensure()["status"] == "ready"
    (healthy.folder / "real").unlink()
    remount = 'mount --bind "$0" "$0" && mount -o remount,bind,ro "$0" && exec "$@"'
    healthy.prefix = ["unshare", "-rm", "sh", "-c", remount, str(healthy.cache)]
    statuses = [healthy.ensure(*flags)["status"] for flags in ([], ["--refresh"], [])]
    assert statuses == ["ready", "repaired", "repaired"]


def test_a_holder_of_the_lock_that_is_stopped_holds_nobody_up(gb10):
    gb10.index.file_faults = ["stall"]
    first = gb10.start(gb10.python, "-m", "tcprov", "ensure")
    try:
        assert gb10.index.stalled.wait(120)
        first.send_signal(signal.SIGSTOP)
        assert gb10.witness(121, gb10.ensure())
    finally:
        first.kill()
        first.communicate()


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
@pytest.mark.parametrize("arguments", [("-c", ACTIVATE), ("-m", "tcprov", "ensure")])
def test_a_run_that_is_ended_leaves_no_scratch_folder(gb10, stop, arguments):
    gb10.index.file_faults = ["stall"]
    process = gb10.start(gb10.python, *arguments, **INTERRUPTIBLE)
    assert gb10.index.stalled.wait(120) and list(gb10.folder.glob("tmp/*"))
    process.send_signal(stop)
    process.communicate()
    assert process.returncode == -stop
    if stop == signal.SIGKILL and "ensure" in arguments:
        gb10.ensure()
    assert not list(gb10.folder.glob("tmp/*"))


def test_old_plans_are_cleared_away_and_used_ones_stay(healthy):
    healthy.ensure()
    [used] = healthy.cache.glob("*/receipts/*")
    for path in [used, *(used.with_name(f"{number:016x}.json") for number in range(5000))]:
        path.touch()
        os.utime(path, (0, time.time() - 40 * 86400))
    assert not healthy.ensure()["is_cold"]
    assert healthy.ensure("--driver-cuda", "12.9")["is_cold"]
    assert used.exists() and len(list(used.parent.iterdir())) == 2
