"""The text of the rewrite. tests/test_packed_adds.py gives its output to a real ptxas."""

import pytest

from tcprov.activation.ptx import split_packed_adds


@pytest.mark.parametrize(
    ("line", "last_move"),
    [
        ("add.s16x2 \t%r3, %r1, %r2;", " mov.b32  \t%r3, {"),
        ("@!%p1 add.u16x2 %r3, %r1, 65537;", "@!%p1  mov.b32  %r3, {"),
        ("@p add.u16x2 r,a,b;", "@p  mov.b32  r, {"),
        ("{add.s16x2 r, /* a, b; */ a,\n b;}", " mov.b32  r, {"),
    ],
)
def test_a_packed_add_becomes_two_adds_and_keeps_its_predicate(line, last_move):
    split = split_packed_adds(f"ld.u32 a, [x];\n{line}\nret;")
    sign = "u" if "u16" in line else "s"
    assert "16x2" not in split and split.count(f"add.{sign}16 ") == 2 and last_move in split
    assert split.startswith("ld.u32 a, [x];\n") and split.endswith("\nret;")
    assert split.count("\n") == line.count("\n") + 2  # ptxas's line numbers still fit


@pytest.mark.parametrize(
    "ptx",
    [
        "add.s16 a, b, c;",
        "add.f16x2 a, b, c; add.rn.bf16x2 a, b, c;",
        "max.s16x2 a, b, c;",
        "// add.s16x2 a, b, c;\n",
        "/* add.s16x2 a, b, c; */",
        '.file 1 "add.s16x2 a, b, c;"',
    ],
)
def test_nothing_else_changes(ptx):
    assert split_packed_adds(ptx) == ptx
