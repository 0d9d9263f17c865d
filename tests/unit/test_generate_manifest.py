"""The script that writes the manifest gives one that tcprov can load."""

import json
import runpy

import lab
import pytest

from tcprov import OptionError, manifest

GENERATE = runpy.run_path(str(lab.ROOT / "manifests/generate.py"))


def test_a_wheel_that_was_published_again_stands_for_its_release(tmp_path):
    numbers = ("13.5.79.post1", "13.5.37", "13.6.0rc1", "13.5.79", "13.6.1.dev2")
    links = [GENERATE["Link"](f"nvidia_cuda_nvcc-{n}-py3-none-any.whl", "", "") for n in numbers]
    builds = GENERATE["newest_builds"](links)
    assert [(str(version), link.filename.split("-")[1]) for version, link in builds] == [
        ("13.5.37", "13.5.37"),
        ("13.5.79", "13.5.79.post1"),
    ]
    data = json.loads(lab.MANIFEST.read_text())
    data["tools"] = [{**lab.tool("ptxas"), "version": str(version)} for version, _ in builds]
    GENERATE["save"](json.dumps(data), tmp_path / "manifest.json")
    loaded = manifest.load(str(tmp_path / "manifest.json"))
    assert loaded.find("ptxas", "x86_64").version == (13, 5, 79)


def test_a_manifest_that_would_not_load_replaces_nothing(tmp_path):
    path = tmp_path / "manifest.json"
    path.write_text("the former manifest")
    with pytest.raises(OptionError, match="not a version"):
        GENERATE["save"](lab.MANIFEST.read_text().replace('"13.5.37"', '"13.5.x"'), path)
    assert path.read_text() == "the former manifest"
