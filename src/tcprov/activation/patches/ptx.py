"""Rewrite PTX so that the optimiser of ptxas cannot miscompile it.

Each rewrite replaces some instructions with a block that computes the same value, and leaves all
other text as it is. The block stays on the instruction's line, so line numbers in ptxas's errors
still fit. Only its last instruction writes the result, and only that one takes the predicate, so
the result may also be an operand. Applying a rewrite twice changes nothing more.
"""

from __future__ import annotations

import re
from collections import Counter
from typing import Callable, NamedTuple

_COMMENT = r"//[^\n]*\n|/\*(?:[^*]|\*(?!/))*\*/"
_GAP = rf"(?:\s|{_COMMENT})*"
_OPERAND = rf"(?:{_COMMENT}|\{{[^}}]*\}}|[^,;/{{]|/(?![/*]))+"

# The top byte of a block's size of shared memory is always zero, but ptxas does not know that.
# With `prmt` it computes this zero once, whereas it repeats a shift in each instruction that uses
# the result. The blank is the width of the register `tcprov_zero`.
_HIDDEN_ZERO = (
    ".reg .b32 tcprov_size; mov.u32 tcprov_size, %dynamic_smem_size; "
    "prmt.b32 tcprov_size, tcprov_size, 0, 0x3333; "
    ".reg .b{0} tcprov_zero; cvt.u{0}.u32 tcprov_zero, tcprov_size;"
)


class _Instruction(NamedTuple):
    predicate: str  # such as "@!%p1 ", or empty
    operation: str  # such as "add"
    type: str  # such as "s16x2"
    result: str
    a: str
    b: str  # empty if the instruction has one operand

    @property
    def bits(self) -> int:
        """The width of the registers that the instruction works on."""
        return 32 if self.type.endswith("x2") else int(self.type[1:])


def split_packed_adds(ptx: str) -> str:
    """Return the PTX with two 16-bit adds in place of each packed one."""

    def two_adds(add: _Instruction) -> str:
        half = add.type[:3]
        return (
            ".reg .b32 tcprov_a, tcprov_b; .reg .b16 tcprov_h<4>; "
            f"mov.b32 tcprov_a, {add.a}; mov.b32 tcprov_b, {add.b}; "
            "mov.b32 {tcprov_h0, tcprov_h1}, tcprov_a; mov.b32 {tcprov_h2, tcprov_h3}, tcprov_b; "
            f"add.{half} tcprov_h0, tcprov_h0, tcprov_h2; "
            f"add.{half} tcprov_h1, tcprov_h1, tcprov_h3; "
            f"{add.predicate} mov.b32 {add.result}, {{tcprov_h0, tcprov_h1}};"
        )

    return _replace(ptx, "add", "s16x2|u16x2", two_adds)


def hide_negations(ptx: str) -> str:
    """Return the PTX with each 16-bit or 32-bit `neg` and `abs` computed from a hidden zero.

    A plain `0 - x` would not help, since ptxas turns that back into a negation.
    """

    def subtraction(neg: _Instruction) -> str:
        zero = _HIDDEN_ZERO.format(32)
        if neg.bits == 32:
            return f"{zero} {neg.predicate} sub.s32 {neg.result}, tcprov_zero, {neg.a};"
        # The GPU needs three instructions for a 16-bit subtraction, and one for this.
        return (
            f"{zero} .reg .b16 tcprov_half; .reg .b32 tcprov_wide; mov.b16 tcprov_half, {neg.a}; "
            "cvt.u32.u16 tcprov_wide, tcprov_half; sub.s32 tcprov_wide, tcprov_zero, tcprov_wide; "
            f"{neg.predicate} cvt.u16.u32 {neg.result}, tcprov_wide;"
        )

    ptx = _replace(ptx, "neg", "s16|s32", subtraction)
    return _replace(ptx, "abs", "s16|s32", _larger_of_both_signs)


def hide_64_bit_abs(ptx: str) -> str:
    """Return the PTX with each 64-bit `abs` computed from a hidden zero.

    ptxas assumes that an `abs` is never negative, which is untrue of the lowest integer.
    """
    return _replace(ptx, "abs", "s64", _larger_of_both_signs)


def _larger_of_both_signs(absolute: _Instruction) -> str:
    bits, signed = absolute.bits, absolute.type
    return (
        f"{_HIDDEN_ZERO.format(bits)} .reg .b{bits} tcprov_value, tcprov_negated; "
        f"mov.b{bits} tcprov_value, {absolute.a}; "
        f"sub.{signed} tcprov_negated, tcprov_zero, tcprov_value; "
        f"{absolute.predicate} max.{signed} {absolute.result}, tcprov_value, tcprov_negated;"
    )


def hide_minima_and_maxima(ptx: str) -> str:
    """Return the PTX with the result of each 16-bit `min` and `max` xored with a hidden zero.

    ptxas then cannot tell that a later comparison is about that result. A result that only goes
    into another `min` or `max` of its type, as in a clamp, is never compared, and is left alone.
    """
    mentions = Counter(re.findall(r"%\w+", ptx))
    extremes = re.findall(r"\s(?:min|max)\.(\w+)\s+[%\w]+,([^,;]+),([^,;]+);", ptx)
    uses = Counter((kind, operand.strip()) for kind, *operands in extremes for operand in operands)

    def with_xor(extreme: _Instruction) -> str | None:
        bits, result = extreme.bits, extreme.result.strip()
        if uses[extreme.type, result] and mentions[result] == 1 + uses[extreme.type, result]:
            return None
        return (
            f"{_HIDDEN_ZERO.format(bits)} .reg .b{bits} tcprov_chosen; "
            f"{extreme.operation}.{extreme.type} tcprov_chosen, {extreme.a}, {extreme.b}; "
            f"{extreme.predicate} xor.b{bits} {extreme.result}, tcprov_chosen, tcprov_zero;"
        )

    return _replace(ptx, "min|max", "s16|u16|s16x2|u16x2", with_xor)


def _replace(
    ptx: str, operations: str, types: str, block: Callable[[_Instruction], str | None]
) -> str:
    """Put a block in place of each instruction that has one of these operations and types.

    An instruction with any further modifier, such as `.sat` or `.relu`, is left alone. So is one
    that writes to a register of tcprov's, since it belongs to a block that is already there,
    and one for which `block` returns None.
    """
    opcode = rf"(?P<operation>{operations}){_GAP}\.(?P<type>{types})\b"
    # Most kernels hold no such instruction, and this search is far quicker than the next.
    if not re.search(opcode, ptx):
        return ptx
    # Comments and strings are matched first, so that their text is never taken for an instruction.
    pattern = (
        rf'{_COMMENT}|"[^"\n]*"'
        rf"|(?P<predicate>@{_GAP}!?{_GAP}[%$\w]+{_GAP})?"
        rf"(?<![\w.%$]){opcode}(?!{_GAP}(?:\.|tcprov_))"
        rf"(?P<result>{_OPERAND}),(?P<a>{_OPERAND})(?:,(?P<b>{_OPERAND}))?;"
    )

    def replacement(match: re.Match[str]) -> str:
        text = match["operation"] and block(_Instruction(**match.groupdict("")))
        return f"{{ {text} }}" if text else match[0]

    return re.sub(pattern, replacement, ptx)
