"""When an AOTInductor model is warned of. Real ones are loaded in tests/gpu."""

import json
import os
import sys
from types import SimpleNamespace

import pytest

from tcprov.activation import messages
from tcprov.activation.patches import aot_inductor
from tcprov.activation.patches.workarounds import TAG

MARK = "TCPROV_WORKAROUNDS"


@pytest.fixture
def gpus(monkeypatch):
    """The visible GPUs, which a test may change."""
    visible = [(9, 0)]
    cuda = SimpleNamespace(device_count=visible.__len__, get_device_capability=visible.__getitem__)
    torch = SimpleNamespace(cuda=cuda, version=SimpleNamespace(hip=None))
    monkeypatch.setitem(sys.modules, "torch", torch)
    monkeypatch.setattr(messages, "_said", set())
    return visible


@pytest.mark.parametrize(
    ("metadata", "gpu", "warnings"),
    [
        ({"AOTI_DEVICE_KEY": "cuda"}, (9, 0), 1),
        ({"AOTI_DEVICE_KEY": "cuda", MARK: "packed-add.1"}, (12, 1), 1),
        ({"AOTI_DEVICE_KEY": "cuda", MARK: TAG}, (9, 0), 0),
        ({"AOTI_DEVICE_KEY": "cuda"}, (8, 9), 0),
        ({"AOTI_DEVICE_KEY": "cpu"}, (9, 0), 0),
        ({}, (9, 0), 0),
    ],
)
def test_a_package_is_warned_of_once_if_it_needs_the_mark(gpus, caplog, metadata, gpu, warnings):
    class AOTICompiledModel:
        def __init__(self, loader):
            self.loader = loader

        def get_metadata(self):
            return self.loader

    gpus[0] = gpu
    aot_inductor.check_packages(SimpleNamespace(AOTICompiledModel=AOTICompiledModel))
    assert [AOTICompiledModel(metadata).loader for _ in range(2)] == [metadata] * 2
    assert caplog.text.count("build the model again") == warnings


def test_a_library_is_judged_by_the_metadata_that_was_written_with_it(gpus, caplog, tmp_path):
    files = {"a_metadata.json": {}, "old.so": {}, "b_metadata.json": {MARK: TAG}, "new.so": {}}
    for time, (name, content) in enumerate(files.items()):
        (tmp_path / name).write_text(json.dumps(content))
        os.utime(tmp_path / name, (time, time))
    export = SimpleNamespace(aot_load=lambda so_path, device: "the model")
    aot_inductor.check_libraries(export)
    assert export.aot_load(tmp_path / "new.so", "cuda:0") == "the model" and not caplog.text
    assert export.aot_load(so_path=tmp_path / "old.so", device="cuda") == "the model"
    assert "build the model again" in caplog.text
