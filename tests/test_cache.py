"""Where the cache goes, who may use it, and how it is freed."""

import shutil
import stat
from pathlib import Path

import lab
import pytest
from machine import codes, files_under, finding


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
