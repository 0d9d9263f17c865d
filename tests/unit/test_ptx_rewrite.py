"""The text of the rewrites. tests/patches gives their output to a real ptxas."""

import hashlib
import re

import lab
import pytest

from tcprov.activation.patches.workarounds import TAG, WORKAROUNDS, rewrite

# Each instruction, with the one that must end its block and write its result.
REWRITTEN = [
    ("add.s16x2 \t%r3, %r1, %r2;", "mov.b32 %r3, {tcprov_h0, tcprov_h1};"),
    ("@!%p1 add.u16x2 %r3, %r1, 65537;", "@!%p1 mov.b32 %r3, {tcprov_h0, tcprov_h1};"),
    ("@p add.u16x2 r,a,b;", "@p mov.b32 r, {tcprov_h0, tcprov_h1};"),
    ("add.s16x2 r, /* a, b; */ a,\n b;", "mov.b32 r, {tcprov_h0, tcprov_h1};"),
    ("neg.s32 %r1, %r1;", "sub.s32 %r1, tcprov_zero, %r1;"),
    ("@ !p neg .s16 h, -5;", "@ !p cvt.u16.u32 h, tcprov_wide;"),
    ("@p abs.s32 a, a;", "@p max.s32 a, tcprov_value, tcprov_negated;"),
    ("abs.s64 %rd1, // a, b;\n %rd2;", "max.s64 %rd1, tcprov_value, tcprov_negated;"),
    ("@p abs.s16 h, h;", "@p xor.b16 h, tcprov_chosen, tcprov_zero;"),
    ("min.u16 h, h, 0x10;", "xor.b16 h, tcprov_chosen, tcprov_zero;"),
    ("@%p2 max.s16x2 a, b, a;", "@%p2 xor.b32 a, tcprov_chosen, tcprov_zero;"),
]


@pytest.mark.parametrize(("instruction", "last"), REWRITTEN)
def test_only_the_last_instruction_of_a_block_has_the_predicate_and_the_result(instruction, last):
    source = f"ld.u32 a, [x];\nLABEL: {instruction}\nret;"
    rewritten = rewrite(source, 90)
    assert rewritten.startswith("ld.u32 a, [x];\nLABEL: { ") and rewritten.endswith(" }\nret;")
    assert re.search(rf"; {re.escape(last)}( }})+ ret;$", " ".join(rewritten.split()))
    assert rewritten.count("@") == source.count("@")
    assert rewritten.count("\n") == source.count("\n")  # ptxas's line numbers still fit
    assert rewrite(rewritten, 90) == rewritten
    assert rewrite(source, 89) == source


@pytest.mark.parametrize(
    "ptx",
    [
        "add.s16 a, b, c; sub.s32 a, b, c; neg.s64 a, b; max.s32 a, b, c; min.u64 a, b, c;",
        "add.f16x2 a, b, c; add.rn.bf16x2 a, b, c; neg.f16 a, b; abs.f32 a, b; max.f16 a, b, c;",
        "add.s16x2.sat a, b, c; add.sat.u16x2 a, b, c; add.s16x2 /* */ .sat a, b, c;",
        "min.relu.s16x2 a, b, c; max.s16x2.relu a, b, c; neg.s8x4 a, b; abs.s16x2 a, b;",
        "redux.sync.min.s16 a, b, c; vmax.s16 a, b, c; vabs.s32 a, b;",
        "// add.s16x2 a, b, c;\n",
        "/* neg.s32 a, b;\n max.s16 a, b, c; */",
        '.file 1 "abs.s16 a, b;"',
    ],
)
def test_nothing_else_changes(ptx):
    assert rewrite(ptx, 120) == ptx


@pytest.mark.parametrize(
    ("later", "is_hidden"),
    [
        ("min.s16 %rs2, %rs1, 7;", False),
        ("min.s16 %rs2, 7, %rs1; max.s16 %rs3, %rs1, %rs1;", False),
        ("min.u16 %rs2, %rs1, 7;", True),
        ("min.s16 %rs2, %rs1, 7; setp.eq.s16 %p1, %rs1, 0;", True),
        ("min.s16 %rs2, %rs11, 7; mov.b16 %rs3, %rs1;", True),
    ],
)
def test_a_maximum_is_hidden_unless_it_only_goes_into_another_of_its_type(later, is_hidden):
    rewritten = rewrite(f" max.s16 %rs1, %rs0, 0; {later}", 90)
    assert bool(re.search(r"xor.b16 +%rs1,", rewritten)) == is_hidden
    assert re.search(r"xor.b16 +%rs2,", rewritten) and rewrite(rewritten, 90) == rewritten


def test_the_code_between_two_comments_is_not_taken_for_a_comment():
    rewritten = rewrite("neg.s32 /* one */ a, b; /* two */ .reg .b32 c;", 90)
    assert "neg" not in rewritten and rewritten.endswith("; } /* two */ .reg .b32 c;")


def test_a_change_to_a_rewrite_changes_the_tag():
    """If the hash differs, raise that workaround's revision, and then update both values here."""
    output = rewrite("\n".join(instruction for instruction, _ in REWRITTEN), 120)
    assert (TAG, hashlib.sha256(output.encode()).hexdigest()[:16]) == (
        "packed-add.1 dropped-negation.1 lowest-int16.1 lowest-int64.1 fused-comparison.1",
        "2d2703b927e16593",
    )


def test_the_manual_lists_every_fault():
    page = (lab.ROOT / "docs/guide/wrong-numbers.md").read_text()
    assert [w.name for w in WORKAROUNDS if f"| `{w.name}` |" not in page] == []
