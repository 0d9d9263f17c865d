"""Write seeded integer Triton kernels, each of a family that is likely to provoke a miscompile.

A kernel loads the vectors `a` and `b`, computes a chain of steps, and stores the last. A step is
one of its family's templates, with these blanks filled in:

    {x}            the result of the step before
    {y}, {z}       any earlier value
    {c}, {d}       small constants
    {big}          a constant that needs most of the type's bits
    {edge}         a value at which arithmetic wraps or changes its sign
    {s}, {rest}    a number of bits to shift by, and the type's other bits
    {cmp}, {ext}   a comparison, and minimum or maximum
    {type}         the kernel's type; {signed}, {unsigned} and {other} are further types

No template has undefined behaviour, such as a division by zero, so every correct assembly of a
kernel stores the same values. Changing a family changes the kernel of each of its seeds.
"""

import random
import textwrap
from typing import NamedTuple

SIZE = 16384  # the number of values in each vector

ARITHMETIC = (
    *("{x} + {y}", "{x} - {y}", "{x} * {y}", "{x} * {c} + {y}", "{c} - {x}", "{x} - {c}", "-{x}"),
    *("{x} // {c}", "{x} % {c}", "{x} >> {s}", "{x} << {s}", "{x} ^ {y}", "~{x} & {y}"),
    *("tl.abs({x})", "tl.abs({x} - {y})", "tl.{ext}({x}, {y})", "tl.{ext}(-{x}, {y})"),
    "tl.{ext}(tl.{ext}({x}, {y}), {z})",
    "tl.maximum({x} + {c}, 0)",
    "tl.minimum(tl.maximum({x}, {s}), {c})",
    "{x} - tl.max({y}, 0)",
    "({x} >> 4 & 15) - 8",
    "({x} & {c}) | ({y} << 4)",
    "{x}.to(tl.{other}) + {c}",
    "{x}.to(tl.{other}) >> 3",
    "({x} {cmp} {c}).to(tl.{type}) + {y}",
    "tl.where({x} {cmp} {y}, {z}, {x} + {c})",
    "tl.where(tl.abs({x} - {y}) <= {c}, {z}, 0)",
    "tl.where(({x} {cmp} {c}) & ({y} > {s}), {z}, {y})",
)
# A minimum or maximum is compared with one of its own operands.
MIN_MAX = tuple(
    use.replace("CHOSEN", f"tl.{{ext}}({{x}}, {operand})").replace("OPERAND", operand)
    for operand in ("{y}", "tl.full([N], 0, tl.{type})", "tl.full([N], {c}, tl.{type})")
    for use in (
        "tl.where(CHOSEN {cmp} OPERAND, {d}, CHOSEN + 2)",
        "tl.where(CHOSEN {cmp} OPERAND, {z}, CHOSEN)",
        "tl.where({x} {cmp} OPERAND, {z}, CHOSEN)",
        "(CHOSEN {cmp} OPERAND).to(tl.{type}) + CHOSEN",
        "(CHOSEN {cmp} {x}).to(tl.{type}) * {z} ^ CHOSEN",
        "tl.abs(tl.where(CHOSEN {cmp} OPERAND, {z}, CHOSEN + 2) - {d})",
    )
)
# Quantised weights are unpacked, scaled and packed again.
UNPACKING = (
    *("({x} & 15) - 8", "({x} >> 4 & 15) - ({y} & 15)", "({x} >> {s} & 3) - 1", "{x} * {y} + {z}"),
    "({x} >> (position % 2 * 4).to(tl.{type})) & 15",
    "(({x} & 15) ^ 8) - 8",
    "({x}.to(tl.int8) << 4) >> 4",
    "{x}.to(tl.int8).to(tl.{other}) - {y}.to(tl.uint8).to(tl.{other})",
    "tl.where(({x} & 8) != 0, -({x} & 7), {x} & 7)",
    "tl.where(position % 2 == 0, {x} & 15, {y} >> 4 & 15)",
    "({x} & 15) | ({y} & 15) << 4",
    "tl.minimum(tl.maximum({x}.to(tl.{signed}), -8), 7) + 8",
    "tl.minimum(tl.maximum({x}.to(tl.int32) + {y}.to(tl.int32), -128), 127)",
    "({x}.to(tl.int32) * {c} + 64) >> 7",
    "(({x} & 15).to(tl.int16) | 0x6400).to(tl.float16, bitcast=True).to(tl.int32) - 1032",
    "(({x} & 15).to(tl.float16) * {c}).to(tl.int16, bitcast=True)",
    "({x}.to(tl.int8).to(tl.bfloat16)).to(tl.int16, bitcast=True)",
)
# Offsets into large tensors are split into coordinates, and joined again.
WIDE_INDICES = (
    *("{x} + {y}", "{x} - {y}", "{x} * {y}", "-{x}", "tl.abs({x} - {y})", "tl.{ext}({x}, {y})"),
    *("{x} // {c}", "{x} % {c}", "{x} // {big}", "{x} * {big} + {y}", "{x} + {edge}"),
    "{x} // {c} * {d} + {x} % {c}",
    "({x} & 0xFFFFFFFFFF) // (({y} & 0xFFFF) + 1)",
    "{x}.to(tl.int32).to(tl.{type}) * {y}.to(tl.int32).to(tl.{type}) + {z}",
    "{x}.to(tl.uint32).to(tl.{type}) * {c} - {y}",
    "({x} << 32) | {y}.to(tl.uint32).to(tl.{type})",
    "({x} >> 32) + {y}.to(tl.{other}).to(tl.{type})",
    "tl.where({x} < 0, {x} + {big}, {x})",
    "tl.where({x} {cmp} {y}, {x} - {y}, {z})",
    "tl.minimum(tl.maximum({x}, 0), {big})",
    "tl.umulhi({x}, {y})",
    f"tl.load(A + {{x}} % {SIZE}, ({{x}} >= 0) & ({{y}} {{cmp}} {{z}}), {{c}})",
)
# Bits are shifted, rotated and mixed, as in hashes and random number generators.
SHIFTS = (
    *("{x} << {s}", "{x} >> {s}", "{x} ^ {x} >> {s}", "{x} * {big}", "{x} + {y}", "-{x}", "~{x}"),
    *("{x} << ({y} & 7)", "{x} >> ({y} & 7)", "({x} << {s}) + {y}", "{y} - ({x} >> {s})"),
    "{x} << {s} | ({x}.to(tl.{unsigned}) >> {rest}).to(tl.{type})",
    "({x} << {s} | ({y}.to(tl.{unsigned}) >> {rest}).to(tl.{type})) + {z}",
    "{z} - ({x} << {s} | ({y}.to(tl.{unsigned}) >> {rest}).to(tl.{type}))",
    "({x}.to(tl.{signed}) << {s}) >> {s}",
    "({x} >> {s} & {c}) | ({y} & {big})",
    "({x} & {y}) | (~{x} & {z})",
    "({x} & {y}) ^ ({x} & {z}) ^ ({y} & {z})",
    "{x} & -{x}",
    "{x} & ({x} - 1)",
)
# Signs, overflow and mixed signedness. SemiAnalysis's FuzzX lists faults of ptxas in such code.
SIGNS = (
    *("-{x}", "tl.abs({x})", "-tl.abs({x})", "{edge} - {x}", "{x} - ({edge} - {x})", "{x} - {y}"),
    "tl.{ext}(tl.{ext}({x} - {y}, {z}), {y})",
    "tl.{ext}(tl.{ext}({x} - {c}, {y}), {d})",
    "tl.{ext}(tl.{ext}(~{x}, {y}), {z})",
    "tl.{ext}({x}.to(tl.{unsigned}), {y}.to(tl.{unsigned}))",
    "tl.{ext}({x}.to(tl.{signed}), {edge}.to(tl.{signed}))",
    "-({x} == 0).to(tl.{type})",
    "({x} == 0).to(tl.{type}) - {c}",
    "tl.where({x}.to(tl.{unsigned}) {cmp} {y}.to(tl.{unsigned}), {z}, {x})",
    "tl.where(({x}.to(tl.{signed}) >> {s}).to(tl.{unsigned}) {cmp} {c}, {y}, {z})",
    "tl.where({x} {cmp} {edge}, ~{y}, {y} ^ {z})",
    "tl.where({x} < 0, -{y}, {y})",
    "({x} > 0).to(tl.{type}) - ({x} < 0).to(tl.{type})",
    "(({x} - {y}).to(tl.int64) * {c}) >> 5",
    "({x} + {y} < {x}).to(tl.{type}) + {z}",
)
# Values are combined across the block.
ACROSS_BLOCK = (
    *("tl.cumsum({x}, 0)", "{x} - tl.min({y}, 0)", "{x} + tl.sum({y}, 0).to(tl.{type})"),
    "{y} ^ tl.max(tl.where({x} {cmp} {z}, {x}, 0), 0)",
)


class Kernel(NamedTuple):
    name: str
    source: str
    type: str  # of its three vectors, such as "int16"
    block: int  # the value of its parameter N


class Writer:
    """Collects the lines of one kernel."""

    def __init__(self, choose, types):
        self.choose, self.type = choose, choose.choice(types)
        self.values, self.lines, self.indent = ["index", "b", "a"], [], ""

    def add(self, line):
        self.lines.append(self.indent + line)

    def add_steps(self, templates, least, most):
        for _ in range(self.choose.randint(least, most)):
            expression = self.choose.choice(templates).format(**self._blanks())
            self.values.append(f"v{len(self.lines)}")
            self.add(f"{self.values[-1]} = ({expression}).to(tl.{self.type})")

    def _blanks(self):
        choice, bits = self.choose.choice, int(self.type.lstrip("uint"))
        constants = (1, 2, 3, 5, 7, 8, 15, 16, 31, 33, 64, 100, 127)
        edge = choice((-1, 2 ** (bits - 1) - 1, -(2 ** (bits - 1))))
        shift = self.choose.randrange(1, choice((8, bits)))
        return {
            "x": self.values[-1],
            "y": choice(self.values),
            "z": choice(self.values),
            "c": choice(constants),
            "d": choice(constants),
            "big": self.choose.getrandbits(bits - 1) | 1,
            "edge": f"tl.full([N], {edge}, tl.int{bits}).to(tl.{self.type})",
            "s": shift,
            "rest": bits - shift,
            "cmp": choice(("<", "<=", ">", ">=", "==", "!=")),
            "ext": choice(("minimum", "maximum")),
            "type": self.type,
            "signed": f"int{bits}",
            "unsigned": f"uint{bits}",
            "other": choice(("int8", "uint8", "int16", "uint16", "int32")),
        }


def chain(templates, least, most):
    """Return a family whose kernels are straight code of that many steps."""
    return lambda writer: writer.add_steps(templates, least, most)


def loop(writer):
    """Write a loop that loads under a mask, and carries one value from each turn to the next."""
    choice = writer.choose.choice
    writer.add_steps(ARITHMETIC, 1, 2)
    outside = list(writer.values)
    writer.add(f"carried = {writer.values[-1]}")
    # ptxas unrolls or removes a loop whose length it knows, and keeps the others.
    turns = choice(("2", "3", "8", "tl.program_id(0) % 5", "tl.load(B).to(tl.int32) & 7"))
    writer.add(f"for turn in range({turns}):")
    writer.indent = "    "
    writer.add(f"place = position + turn * {choice((1, 8, 100, 1024))}")
    writer.add(f"inside = (place < {SIZE}) & (place % {choice((3, 16, 96))} != turn)")
    writer.add(f"loaded = tl.load(B + place, inside, {choice((0, 1, 100))})")
    writer.values += ["loaded", "carried"]
    writer.add_steps(choice((ARITHMETIC, SHIFTS, SIGNS)), 1, 4)
    last = writer.values[-1]
    writer.add(f"carried = {choice((last, f'tl.where(inside, {last}, carried)'))}")
    writer.indent, writer.values = "", [*outside, "carried"]
    writer.add_steps(ARITHMETIC + ACROSS_BLOCK * 4, 0, 2)


# Each family has a function that writes its steps, and the types that it is tried in. A type that
# is named twice is tried twice as often.
FAMILIES = {
    "arithmetic": (chain(ARITHMETIC, 3, 13), "int8 uint8 int16 int16 int32 int32"),
    "min_max": (chain(MIN_MAX, 1, 3), "int8 uint8 int16 int16 int16 uint16 int32"),
    "unpacking": (chain(UNPACKING, 2, 7), "int8 uint8 uint8 int16 int32"),
    "wide_indices": (chain(WIDE_INDICES, 2, 7), "int64"),
    "shifts": (chain(SHIFTS, 3, 9), "uint8 int16 uint16 int32 uint32 uint32 int64 uint64"),
    "signs": (chain(SIGNS, 2, 7), "int8 int16 int16 uint16 int32 int32 uint32 int64"),
    "loops": (loop, "int8 uint8 int16 int16 int32 int32"),
}
_FRAME = """\
import triton
import triton.language as tl


@triton.jit
def {name}(A, B, Out, N: tl.constexpr):
    position = tl.program_id(0) * N + tl.arange(0, N)
    a = tl.load(A + position)
    b = tl.load(B + position)
    index = (position % {width}).to(tl.{type})
{steps}
    tl.store(Out + position, {result})
"""


def generate(family, seed):
    name, (write_steps, types) = f"{family}_{seed}", FAMILIES[family]
    writer = Writer(random.Random(name), types.split())
    write_steps(writer)
    source = _FRAME.format(
        name=name,
        width=writer.choose.choice((24, 48, 64, 96, 100)),
        type=writer.type,
        steps=textwrap.indent("\n".join(writer.lines), "    "),
        result=writer.values[-1],
    )
    return Kernel(name, source, writer.type, writer.choose.choice((128, 256, 512, 1024)))
