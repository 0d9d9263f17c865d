"""Whose choice of an option wins, and that the public functions take every declared one."""

import inspect
import json

import pytest

import tcprov
from tcprov.options import resolve
from tcprov.options.declared import FLAGS
from tcprov.options.resolve import CALL, OPERATOR, resolve_options

ORDER = ("flag", "argument", "earlier call", "variable", "hook")


@pytest.mark.parametrize("first", range(len(ORDER)), ids=ORDER)
def test_the_first_source_in_the_order_wins(monkeypatch, first):
    versions = {source: f"12.{number}" for number, source in enumerate(ORDER) if number >= first}
    monkeypatch.setattr(resolve, "_chosen_in_this_process", {})
    monkeypatch.setenv("TCPROV_PTXAS", versions.get("variable", ""))
    if "flag" in versions:
        choices = resolve_options({"ptxas": versions["flag"]}, OPERATOR).choices
        monkeypatch.setenv("TCPROV_CHOICES", json.dumps(choices))
    resolve.keep_for_later_calls(
        resolve_options({"ptxas": versions.get("earlier call")}, CALL).choices
    )
    stored = {"ptxas": versions["hook"]}
    options = resolve_options({"ptxas": versions.get("argument")}, CALL, hook_options=stored)
    assert options.ptxas == f"12.{first}"


def test_none_does_not_lift_the_fallback_of_the_hook():
    assert resolve_options({"fallback": "none"}, CALL).fallback == "none"
    assert resolve_options({"fallback": "none"}, CALL, hook_options={}).fallback == "aot_eager"


def test_a_stored_value_that_is_no_longer_valid_gives_a_warning_and_the_default(caplog):
    options = resolve_options({}, hook_options={"fallback": "cudagraphs", "offline": "True"})
    assert (options.fallback, options.offline) == ("aot_eager", True)
    assert "fallback that is stored in the hook is ignored" in caplog.text


def test_the_public_functions_take_and_describe_every_flag():
    names = set(inspect.signature(tcprov.activate).parameters)
    assert names == {*FLAGS, "refresh"}
    assert set(inspect.signature(tcprov.ensure).parameters) == {*names, "python", "dry_run"}
    assert [name for name in names if f"{name}: " not in tcprov.activate.__doc__] == []
