"""Write seeded torch functions whose results are exact, so that they must equal eager's.

A function takes two matrices, `a` and `b`, and returns the last of a chain of steps. The steps move
values, which makes Inductor compute indices, or they compute on integers. `row` and `column` hold
each value's position. In a template, {x} is the result of the step before, and {y} is any earlier
value; `_blanks` has the rest.
"""

import random
from typing import NamedTuple

INTEGERS = ("int8", "uint8", "int16", "int16", "int32", "int32", "int64")
FLOATS = ("float16", "bfloat16", "float32")

# Each of these gives a valid column for every column.
INDICES = (
    "(column * {k} + {m}) % {width}",
    "(column - {k}).clamp(min=0) // {m}",
    "(column - {cut}).abs()",
    "(column + {k}).clamp(max={width} - 1)",
    "(column ^ {k}) % {width}",
    "torch.minimum(column, {width} - 1 - column)",
)
MASKS = (
    "(column - {k}) % {m} == 0",
    "(row % {width} - column).abs() <= {k}",
    "((row % {width}).clamp({k}, {width} - 2) - column).abs() <= {m}",
    "(row // {part} % {width} - column // {part}).abs() < {k}",
    "(column // {k} == row % {m}) | (column >= {cut})",
    "(row % {width} >= column) & ((row + column) % {k} < {m})",
)
MOVES = (
    *("{x}.roll({cut}, 1)", "{x}.roll({k}, 0)", "{x}.flip(1)", "{x}.tril({cut})"),
    *("{x}[:, {index}]", "torch.where({mask}, {x}, {y})"),
    "torch.where({mask}, {x}[:, {index}], {y})",
    "torch.cat([{x}[:, {cut}:], {y}[:, :{cut}]], 1)",
    "torch.stack([{x}[:, ::2], {y}[:, 1::2]], 2).flatten(1)",
    "torch.nn.functional.pad({x}[:, {cut}:], (0, {cut}), value={k})",
    "{x}[:, : {width} // {part}].repeat_interleave({part}, 1)",
    "{x}.unflatten(1, (-1, {part})).transpose(1, 2).flatten(1)",
    "{x}.slice_scatter({y}[:, 1::{part}], 1, 1, {width}, {part})",
    "{x}.slice_scatter({y}[:, 1::3], 1, 1, {width}, 3).slice_scatter(b[:, 2::3], 1, 2, {width}, 3)",
)
COMPUTATIONS = (
    *("{x} + {y}", "{x} - {y}", "{x} * {y}", "{x} * {k} + {c}", "{c} - {x}", "-{x}", "{x} ^ {y}"),
    *("{x} // {c}", "{x} % {c}", "{x} >> {shift}", "{x} << {shift}", "({x} >> 4 & 15) - 8"),
    *("{x}.abs()", "({x} - {y}).abs()", "{x}.sign() * {y}", "{x}.clamp({k}, 100)"),
    "torch.{ext}({x}, {y})",
    "torch.{ext}(torch.{ext}({x}, -{y}), b)",
    "{x}.clamp(min=-{y}).clamp(min=b)",
    "torch.where({x} {cmp} {y}, {x}, {y} + {c})",
    "({x}.int() + {y}.int()).clamp(0, 127).to(a.dtype)",
    "{x} - {x}.amax(1, keepdim=True)",
    "{x}.cumsum(1).to(a.dtype)",
)
# Each family has its templates, and the types that it is tried in.
FAMILIES = {
    "moves": (MOVES, INTEGERS + FLOATS),
    "computations": (COMPUTATIONS, INTEGERS),
    "mixed": (MOVES + COMPUTATIONS, INTEGERS),
}
_FRAME = """\
import torch


def function(a, b):
    row = torch.arange(a.shape[0], device=a.device)[:, None]
    column = torch.arange(a.shape[1], device=a.device)
{steps}
    return {result}
"""


class Function(NamedTuple):
    name: str
    source: str
    type: str  # of its two matrices, such as "int16"
    shape: tuple[int, int]


def _blanks(choose, values, width):
    numbers = {
        "width": width,
        "k": choose.randint(1, 9),
        "m": choose.randint(2, 9),
        "c": choose.choice((1, 2, 3, 7, 16, 31, 100, 127)),
        "shift": choose.randint(1, 6),
        "cut": choose.randrange(1, width // 2),
        "part": choose.choice([part for part in range(2, 9) if width % part == 0]),
    }
    return {
        **numbers,
        "x": values[-1],
        "y": choose.choice(values),
        "index": choose.choice(INDICES).format(**numbers),
        "mask": choose.choice(MASKS).format(**numbers),
        "cmp": choose.choice(("<", ">=", "==")),
        "ext": choose.choice(("minimum", "maximum")),
    }


def generate(family, seed):
    name, (templates, types) = f"{family}_{seed}", FAMILIES[family]
    choose = random.Random(name)
    rows, width = choose.choice((64, 1024, 4096)), choose.choice((16, 24, 32, 40, 60, 96, 128))
    values, lines = ["b", "a"], []
    for number in range(choose.randint(2, 6)):
        expression = choose.choice(templates).format(**_blanks(choose, values, width))
        values.append(f"v{number}")
        lines.append(f"    {values[-1]} = {expression}")
    source = _FRAME.format(steps="\n".join(lines), result=values[-1])
    return Function(name, source, choose.choice(types), (rows, width))
