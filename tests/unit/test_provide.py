"""The routine that provides a tool: its order, and what it says where nothing works."""

from dataclasses import replace

import pytest
from machine import script
from stand_ins import summary

from tcprov.checks import c_compiler, python_headers
from tcprov.checks.nvcc import complete, needs
from tcprov.checks.provide import provide
from tcprov.download.store import short_hash


def search(world, working, **arguments):
    """Return the provision of a C compiler, and the paths that were tested."""
    tried = []

    def test(candidate):
        tried.append(candidate.path)
        return None if candidate.path in working else "no luck"

    places = {"in_use": "/mine", "on_machine": ["/first", "/second"]}
    return provide(world.context(), c_compiler.RECIPE, test, **places, **arguments), tried


@pytest.mark.parametrize("count", [1, 2, 3])
def test_the_cheapest_tool_that_passes_ends_the_search(world, count):
    order = ["/mine", "/first", "/second"]
    provision, tried = search(world, order[count - 1 :])
    assert tried == order[:count] and provision.tool.path == tried[-1]
    assert provision.is_in_use == (count == 1) == (provision.fault_in_use is None)


def test_offline_the_hint_is_how_to_carry_the_download_in(world):
    provision, _ = search(world, [])
    assert (provision.tool, provision.failure) == (None, "tcprov is offline")
    assert "tcprov download --dest DIR cc" in provision.hint


def test_a_dry_run_plans_the_download_and_does_not_test_it(world):
    world.options["offline"], world.request["dry_run"] = False, True
    provision, tried = search(world, [])
    assert provision.tool.is_planned and "a download of" in provision.tool.name
    assert len(tried) == 3 and not (world.folder / "cache").exists()


def test_a_download_can_be_put_off(world):
    provision, _ = search(world, [], may_download=False)
    assert provision.tool is None and provision.put_off.name == "cc"


def test_with_no_release_the_failure_names_the_last_tool_that_was_tried(world):
    assert "/second does not work (no luck)" in search(world, [], releases=[])[0].failure


def test_a_ninja_that_does_not_start_gives_way_to_the_environments(world):
    script(world.folder / "bin/ninja", "echo no module named ninja; exit 1")
    script(world.folder / "site/bin/ninja", "echo 1.13")
    world.change(python=replace(world.machine.python, path=(f"{world.folder}/site",)))
    context = world.context()
    result = complete.ninja(context, needs.find(context))
    assert summary(result) == (["fixed nvcc-ninja-missing"], set())
    first = result.env["PATH"].split(":")[0]
    assert context.runner.run(f"{first}/ninja").output == "1.13\n"


def test_debians_headers_come_with_their_parent_folder_even_with_no_compiler_to_ask(world):
    (world.folder / "include/python3.11/Python.h").unlink()
    context = world.context()
    name = f"python-headers-3.11-x86_64-{short_hash('libpython3.11-dev')}"
    entry = context.downloader.store.build(
        name, lambda folder: script(folder / "include/python3.11/Python.h", "")
    )
    assert (
        python_headers.check(context).env["CPATH"] == f"{entry}/include/python3.11:{entry}/include"
    )
