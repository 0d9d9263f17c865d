"""Where the cache goes, who may use it, and how it is freed."""

import json
import shutil
import stat
import time
from pathlib import Path

import lab
import pytest
from machine import TCPROV, codes, files_under, finding, script


@pytest.mark.essential
def test_prune_and_clean_delete_only_tcprovs_own_files(gb10):
    used = Path(gb10.ensure()["env"]["TRITON_PTXAS_PATH"])
    asked_for = Path(gb10.tcprov("install", "ptxas==11.8").stdout.strip())
    python = lab.environment(gb10.folder / "gone", lab.triton("3.4.0"))
    unused = Path(
        gb10.ensure("--python", python, "--arch", "80", "--ptxas", "12.4")["ptxas"][0]["path"]
    )
    shutil.rmtree(gb10.folder / "gone")
    root = used.parents[3]
    theirs = [
        gb10.cache / "thesis.tex",
        root / "receipts/notes.json",
        root / "tools/mine",
        used.with_name("x"),
    ]
    for path in theirs:
        path.write_text("keep")
    assert gb10.tcprov("cache", "dir").stdout == f"{gb10.cache}\n"
    assert f"MB  {unused.parents[1]}  (unused)" in gb10.tcprov("cache", "list").stdout
    gb10.tcprov("cache", "prune")
    assert used.exists() and asked_for.exists() and not unused.exists()
    assert not gb10.ensure()["is_cold"]
    gb10.tcprov("cache", "clean")
    assert files_under(gb10.cache) == sorted(theirs)
    assert gb10.witness(121, gb10.ensure())


@pytest.mark.parametrize("options", ["ro", "noexec", "size=1m", None])
def test_a_home_that_cannot_serve(gb10, mounts, options):
    del gb10.env["TCPROV_CACHE_DIR"]
    if options:
        gb10.mount(gb10.home, options)
    else:
        gb10.home.rmdir()
    report = gb10.ensure()
    assert report["status"] == "repaired" and "folder-unusable" in codes(report, "fixed")
    assert not any(str(gb10.home) in value for value in report["env"].values())
    assert gb10.witness(121, report) and not gb10.ensure()["is_cold"]


def test_cache_dir_names_a_cache_on_a_full_disk(machine, mounts):
    machine.mount(machine.cache, "size=1m,mode=755")
    command = 'mkdir "$TCPROV_CACHE_DIR/tcprov-v1" && "$@" cache dir'
    assert machine.run("sh", "-c", command, "sh", *TCPROV).stdout == f"{machine.cache}\n"


def test_a_disk_that_fills_during_the_download(gb10, mounts):
    gb10.mount(gb10.cache, "size=20m,mode=755")
    assert "No space left" in finding(gb10.ensure(), "ptxas-unavailable")
    gb10.prefix = []
    assert gb10.ensure()["status"] == "repaired"


def test_a_cache_baked_into_an_image_serves_any_user_read_only(gb10, mounts):
    built = gb10.ensure(umask=0o077)
    kept = [path for path in [gb10.cache, *gb10.cache.rglob("*")] if "locks" not in path.parts]
    assert all(path.stat().st_mode & stat.S_IROTH for path in kept)
    remount = 'mount --bind "$0" "$0" && mount -o remount,bind,ro "$0" && exec "$@"'
    as_another = ["unshare", "--map-user=4242", "--map-group=4242"]
    gb10.prefix = ["unshare", "-rm", "sh", "-c", remount, str(gb10.cache), *as_another]
    gb10.index.requests.clear()
    assert gb10.ensure()["env"] == built["env"]
    assert gb10.ensure("--driver-cuda", "12.9")["env"] == built["env"]
    assert not gb10.index.requests


def stalled_cold_start(machine):
    """Holds the cold run up between its download and its receipt, until `go` is made."""
    wait = f": > {machine.folder}/waiting; until [ -e {machine.folder}/go ]; do sleep 0.1; done"
    machine.env["CC"] = script(machine.folder / "slow/gcc", f'{wait}; exec gcc "$@"')
    process = machine.start(machine.python, "-m", "tcprov", "ensure", "--json")
    while not (machine.folder / "waiting").exists():
        assert process.poll() is None
        time.sleep(0.1)
    return process


@pytest.mark.parametrize("command", ["prune", "clean"])
def test_freeing_the_cache_during_a_cold_start(gb10, command):
    process = stalled_cold_start(gb10)
    [tool] = gb10.cache.glob("*/tools/ptxas-*/bin/ptxas")
    gb10.tcprov("cache", command)
    assert tool.exists() == (command == "prune")
    (gb10.folder / "go").touch()
    assert gb10.witness(121, json.loads(process.communicate()[0])) == "12.9.86"
    assert not gb10.ensure()["is_cold"]


def test_prune_keeps_the_tool_of_an_interpreter_that_is_out_of_sight(gb10, mounts):
    tool = Path(gb10.ensure()["env"]["TRITON_PTXAS_PATH"])
    gb10.mount(gb10.folder / "env", "ro")
    gb10.run(*TCPROV, "cache", "prune")
    assert tool.exists()


def test_a_job_under_run_keeps_its_tool_from_prune_and_is_named_by_clean(gb10):
    job = gb10.start(gb10.python, "-m", "tcprov", "run", "sh", "-c", "echo up; exec sleep 600")
    try:
        job.stdout.readline()
        shutil.rmtree(next(gb10.cache.glob("*/receipts")))
        gb10.tcprov("cache", "prune")
        assert list(gb10.cache.glob("*/tools/*/bin/ptxas"))
        assert f"processes {job.pid})" in gb10.tcprov("cache", "clean").stderr
    finally:
        job.kill()
        job.communicate()


def test_clean_leaves_what_programs_wrote_in_folders_that_were_moved(gb10):
    moved = gb10.ensure(env={"TRITON_CACHE_DIR": "/etc/passwd/x"})["env"]["TRITON_CACHE_DIR"]
    theirs = [Path(moved, "model.pt2"), Path(moved).with_name("tmpdir") / "checkpoint.pt"]
    for path in theirs:
        path.parent.mkdir(exist_ok=True)
        path.write_text("keep")
    assert "that your programs wrote" in gb10.tcprov("cache", "clean").stderr
    assert files_under(gb10.cache) == sorted(theirs)


def test_clean_frees_a_full_disk(machine, mounts):
    machine.mount(machine.cache, "size=60m,mode=755")
    steps = '"$@" install ptxas==12.9; cat /dev/zero >cache/ballast; "$@" cache clean; ls cache'
    run = machine.run("sh", "-c", steps, "sh", *TCPROV)
    _, removed, left = run.stdout.splitlines()
    assert removed.startswith("Removed 1 items") and left == "ballast"


@pytest.mark.parametrize(
    ("closed", "mode"),
    [("", 0), ("tcprov-v1", 0), ("tcprov-v1/tools", 0), ("tcprov-v1/tools", 0o555)],
)
def test_a_cache_that_another_user_left_in_the_home(gb10, mounts, closed, mode):
    del gb10.env["TCPROV_CACHE_DIR"]
    folder = gb10.home / ".cache/tcprov" / closed
    folder.mkdir(parents=True)
    folder.chmod(mode)
    gb10.prefix = ["unshare", "--map-user=4242", "--map-group=4242"]
    report = gb10.ensure()
    assert report["env"]["TRITON_PTXAS_PATH"].startswith(f"{gb10.folder}/tmp/tcprov-4242/")
    assert not gb10.ensure()["is_cold"]
