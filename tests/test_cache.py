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
def test_prune_and_clean_delete_only_tcprovs_own_files(spark):
    used = Path(spark.ensure()["env"]["TRITON_PTXAS_PATH"])
    asked_for = Path(spark.tcprov("install", "ptxas==11.8").stdout.strip())
    python = lab.environment(spark.folder / "gone", lab.triton("3.4.0"))
    unused = Path(
        spark.ensure("--python", python, "--arch", "80", "--ptxas", "12.4")["ptxas"][0]["path"]
    )
    shutil.rmtree(spark.folder / "gone")
    root = used.parents[3]
    theirs = [
        spark.cache / "thesis.tex",
        root / "receipts/notes.json",
        root / "tools/mine",
        used.with_name("x"),
    ]
    for path in theirs:
        path.write_text("keep")
    assert spark.tcprov("cache", "dir").stdout == f"{spark.cache}\n"
    assert f"MB  {unused.parents[1]}  (unused)" in spark.tcprov("cache", "list").stdout
    spark.tcprov("cache", "prune")
    assert used.exists() and asked_for.exists() and not unused.exists()
    assert not spark.ensure()["is_cold"]
    spark.tcprov("cache", "clean")
    assert files_under(spark.cache) == sorted(theirs)
    assert spark.witness(121, spark.ensure())


@pytest.mark.parametrize("options", ["ro", "noexec", "size=1m", None])
def test_a_home_that_cannot_serve(spark, mounts, options):
    del spark.env["TCPROV_CACHE_DIR"]
    if options:
        spark.mount(spark.home, options)
    else:
        spark.home.rmdir()
    report = spark.ensure()
    assert report["status"] == "repaired" and "folder-unusable" in codes(report, "fixed")
    assert not any(str(spark.home) in value for value in report["env"].values())
    assert spark.witness(121, report) and not spark.ensure()["is_cold"]


def test_a_disk_that_fills_during_the_download(spark, mounts):
    spark.mount(spark.cache, "size=20m,mode=755")
    assert "No space left" in finding(spark.ensure(), "ptxas-unavailable")
    spark.prefix = []
    assert spark.ensure()["status"] == "repaired"


def test_a_cache_baked_into_an_image_serves_any_user_read_only(spark, mounts):
    built = spark.ensure(umask=0o077)
    kept = [path for path in [spark.cache, *spark.cache.rglob("*")] if "locks" not in path.parts]
    assert all(path.stat().st_mode & stat.S_IROTH for path in kept)
    remount = 'mount --bind "$0" "$0" && mount -o remount,bind,ro "$0" && exec "$@"'
    as_another = ["unshare", "--map-user=4242", "--map-group=4242"]
    spark.prefix = ["unshare", "-rm", "sh", "-c", remount, str(spark.cache), *as_another]
    spark.index.requests.clear()
    assert spark.ensure()["env"] == built["env"]
    assert spark.ensure("--driver-cuda", "12.9")["env"] == built["env"]
    assert not spark.index.requests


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
def test_freeing_the_cache_during_a_cold_start(spark, command):
    process = stalled_cold_start(spark)
    [tool] = spark.cache.glob("*/tools/ptxas-*/bin/ptxas")
    spark.tcprov("cache", command)
    assert tool.exists() == (command == "prune")
    (spark.folder / "go").touch()
    assert spark.witness(121, json.loads(process.communicate()[0])) == "12.9.86"
    assert not spark.ensure()["is_cold"]


def test_prune_keeps_the_tool_of_an_interpreter_that_is_out_of_sight(spark, mounts):
    tool = Path(spark.ensure()["env"]["TRITON_PTXAS_PATH"])
    spark.mount(spark.folder / "env", "ro")
    spark.run(*TCPROV, "cache", "prune")
    assert tool.exists()


def test_a_job_under_run_keeps_its_tool_from_prune_and_is_named_by_clean(spark):
    job = spark.start(spark.python, "-m", "tcprov", "run", "sh", "-c", "echo up; exec sleep 600")
    try:
        job.stdout.readline()
        shutil.rmtree(next(spark.cache.glob("*/receipts")))
        spark.tcprov("cache", "prune")
        assert list(spark.cache.glob("*/tools/*/bin/ptxas"))
        assert f"processes {job.pid})" in spark.tcprov("cache", "clean").stderr
    finally:
        job.kill()
        job.communicate()


def test_clean_leaves_what_programs_wrote_in_folders_that_were_moved(spark):
    moved = spark.ensure(env={"TRITON_CACHE_DIR": "/etc/passwd/x"})["env"]["TRITON_CACHE_DIR"]
    theirs = [Path(moved, "model.pt2"), Path(moved).with_name("tmpdir") / "checkpoint.pt"]
    for path in theirs:
        path.parent.mkdir(exist_ok=True)
        path.write_text("keep")
    assert "that your programs wrote" in spark.tcprov("cache", "clean").stderr
    assert files_under(spark.cache) == sorted(theirs)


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
def test_a_cache_that_another_user_left_in_the_home(spark, mounts, closed, mode):
    del spark.env["TCPROV_CACHE_DIR"]
    folder = spark.home / ".cache/tcprov" / closed
    folder.mkdir(parents=True)
    folder.chmod(mode)
    spark.prefix = ["unshare", "--map-user=4242", "--map-group=4242"]
    report = spark.ensure()
    assert report["env"]["TRITON_PTXAS_PATH"].startswith(f"{spark.folder}/tmp/tcprov-4242/")
    assert not spark.ensure()["is_cold"]
