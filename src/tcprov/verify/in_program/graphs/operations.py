"""Tell what an operation in Dynamo's graph does to its values, by its name.

An operation that is not listed is taken to round, which errs on the side of no alarm.
"""

from __future__ import annotations

import math
from typing import Any, Sequence

import torch
from torch.utils._pytree import tree_leaves

from .nodes import all_nodes, example_tensors


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# One rounding step of each type, as a fraction of the value. The wide types get more than their
# last place, since the order of a long sum and the choice of a math library move several places.
STEPS = {
    torch.float64: 2**-45,
    torch.float32: 2**-18,
    torch.float16: 2**-10,
    torch.bfloat16: 2**-7,
}
_STEP_OF_FLOAT8 = 2**-3
_STEPS_OF_PRECISIONS = {"tf32": 2**-10, "bf16": 2**-7}

# These move, choose or compare values, so that equal inputs must give equal results.
_EXACT = _names("""
    getitem setitem getattr view view_as reshape reshape_as flatten unflatten ravel squeeze
    unsqueeze permute transpose t movedim moveaxis swapaxes swapdims expand expand_as broadcast_to
    broadcast_tensors as_strided unfold narrow select slice diagonal diag diag_embed split chunk
    unbind tensor_split split_with_sizes cat concat concatenate stack hstack vstack dstack flip
    fliplr flipud roll rot90 repeat tile repeat_interleave pad constant_pad_nd tril triu clone
    contiguous detach alias copy cpu cuda resize resize_as pixel_shuffle pixel_unshuffle meshgrid
    view_as_real view_as_complex where masked_fill masked_select masked_scatter gather take
    take_along_dim index index_select index_fill index_copy index_put scatter slice_scatter
    select_scatter diagonal_scatter as_strided_scatter embedding one_hot nonzero tensor as_tensor
    zeros ones full eye zeros_like ones_like full_like new_zeros new_ones new_full fill zero empty
    empty_like empty_strided new_empty new_empty_strided to type type_as float double half bfloat16
    long int short char byte bool eq ne lt le gt ge isnan isinf isfinite any all logical_not
    logical_and logical_or max min amax amin aminmax maximum minimum argmax argmin sort argsort topk
    kthvalue median mode cummax cummin clamp clip clamp_min clamp_max relu abs neg sign floor ceil
    trunc floordiv floor_divide bucketize searchsorted item tolist max_pool1d max_pool2d max_pool3d
    adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d fmax fmin hardtanh relu6 threshold
    hardshrink heaviside copysign signbit nan_to_num isin count_nonzero
""")
# Eager may add up many values in their own narrow type here, or in these operations' gradients.
_ACCUMULATING = _names("""
    embedding embedding_bag getitem index_select gather take repeat_interleave index_add index_put
    scatter_add scatter_reduce prod cumprod cumsum interpolate grid_sample
""")
_CASTS = ("to", "type", "type_as", "float", "double", "half", "bfloat16", "copy", "setitem")
_IN_PLACE_OPERATORS = ("setitem", "iadd", "isub", "imul", "itruediv", "ifloordiv", "imod", "ipow")
_PRODUCTS = ("mm", "matmul", "linear", "einsum", "dot", "attention", "conv", "lstm", "gru", "cdist")
# These assert on the GPU, or give an index that makes a later operation assert, if a value is
# just outside its range. That would end the program.
_ASSERTING = _names("""
    binary_cross_entropy bernoulli multinomial poisson normal binomial _assert _assert_async _check
    _assert_scalar bucketize searchsorted
""")
_TO_INTEGERS = ("to", "type", "type_as", "long", "int", "short", "copy", "setitem")


def name_of(node: Any) -> str:
    """Return an operation's name, without an overload or the underscores of a special method."""
    if node.op == "call_module":
        return ""
    name = node.target if isinstance(node.target, str) else getattr(node.target, "__name__", "")
    return str(name.strip("_") if name.endswith("__") else name.partition(".")[0])


def plain_name_of(node: Any) -> str:
    """Return the name that an operation shares with its form that works in place."""
    return name_of(node).rstrip("_")


def is_in_place(node: Any) -> bool:
    """Return whether an operation is known to write to its first argument."""
    return name_of(node).endswith("_") or name_of(node) in _IN_PLACE_OPERATORS


def is_opaque(node: Any) -> bool:
    """Return whether an operation runs code of its own, as a custom op or a subgraph does."""
    if is_custom_op(node) or isinstance(node.target, torch._ops.HigherOrderOperator):
        return True
    return node.op == "call_module" or bool(_subgraphs(node))


def is_custom_op(node: Any) -> bool:
    is_operator = isinstance(node.target, (torch._ops.OpOverload, torch._ops.OpOverloadPacket))
    return is_operator and not str(node.target).startswith("aten.")


def accumulates_narrowly(node: Any) -> bool:
    """Return whether an operation may sum or multiply many values in a type of 16 bits."""
    example = node.meta.get("example_value")
    is_narrow = getattr(example, "dtype", None) in (torch.float16, torch.bfloat16)
    return is_narrow and name_of(node) in _ACCUMULATING and _makes_new_tensor(node)


def _makes_new_tensor(node: Any) -> bool:
    """Return False for a slice of a tensor, and for an item of a tuple."""
    if name_of(node) != "getitem":
        return "out" not in node.kwargs
    indices = (n for n in tree_leaves(node.args[1]) if isinstance(n, torch.fx.Node))
    return any(tensor.dim() for index in indices for tensor in example_tensors(index))


def step_of(dtype: Any) -> float:
    """Return a type's rounding step, which is 0 for integers."""
    if dtype.is_complex:
        dtype = dtype.to_real()
    return STEPS.get(dtype, _STEP_OF_FLOAT8) if dtype.is_floating_point else 0


def rounding_step(
    node: Any, arguments: Any, operands: Sequence[Any], results: Sequence[Any]
) -> float:
    """Return the step to which an operation rounded, or 0 if it was exact."""
    given = max((step_of(tensor.dtype) for tensor in operands), default=0)
    made = max((step_of(tensor.dtype) for tensor in results), default=0)
    if not results or _is_exact(node):
        return made if made and _rounds_a_value(node, arguments, operands, results[0]) else 0
    steps = [given, made]
    if is_opaque(node):
        steps += [step_of(tensor.dtype) for tensor in _tensors_in_subgraphs(node)]
    if given and (is_opaque(node) or any(word in name_of(node) for word in _PRODUCTS)):
        steps += [
            _step_of_products(tensor, "conv" in name_of(node) or is_opaque(node))
            for tensor in operands
        ]
    return max(steps)


def _is_exact(node: Any) -> bool:
    name = plain_name_of(node)
    if name in ("div", "divide", "round"):
        rounds_to_whole = name == "round" and len(node.args) == 1 and not node.kwargs
        return rounds_to_whole or bool(node.kwargs.get("rounding_mode"))
    accumulates = node.kwargs.get("reduce") or node.kwargs.get("accumulate")
    if name == "index_put" and len(node.args) > 3:
        accumulates = node.args[3]
    return name in _EXACT and not accumulates and not is_opaque(node)


def _rounds_a_value(node: Any, arguments: Any, operands: Sequence[Any], result: Any) -> bool:
    """Return whether an exact operation put a value into a type that cannot hold it.

    Inductor may leave such a rounding out.
    """
    own = step_of(result.dtype)
    if plain_name_of(node) in _CASTS:
        steps = (
            step_of(t.dtype) or STEPS[torch.float32] for t in operands if t.dtype != torch.bool
        )
        if any(step < own for step in steps):
            return True
    numbers = [n for n in tree_leaves(arguments) if isinstance(n, float) and math.isfinite(n)]
    is_narrow = own > STEPS[torch.float32]
    return is_narrow and torch.tensor(numbers).to(result.dtype).tolist() != numbers


def _subgraphs(node: Any) -> list[Any]:
    root = node.graph.owning_module
    held = (getattr(root, n.target, None) for n in node.all_input_nodes if n.op == "get_attr")
    return [module for module in held if isinstance(module, torch.fx.GraphModule)]


def _tensors_in_subgraphs(node: Any) -> list[Any]:
    return [t for part in _subgraphs(node) for n in all_nodes(part) for t in example_tensors(n)]


def _step_of_products(operand: Any, is_convolution: bool) -> float:
    """Return the step to which a product of matrices may round float32, as with TF32."""
    if operand.dtype != torch.float32:
        return 0
    backends = torch.backends
    if hasattr(backends, "fp32_precision"):  # from torch 2.9, where the older flags may raise
        matmul = backends.cuda.matmul if operand.is_cuda else backends.mkldnn.matmul
        conv = backends.cudnn.conv if operand.is_cuda else backends.mkldnn.conv
        precisions = [matmul.fp32_precision, conv.fp32_precision if is_convolution else ""]
    elif operand.is_cuda:
        allowed = backends.cuda.matmul.allow_tf32 or (is_convolution and backends.cudnn.allow_tf32)
        precisions = ["tf32" if allowed else ""]
    else:
        precisions = ["bf16" if torch.get_float32_matmul_precision() == "medium" else ""]
    return max(_STEPS_OF_PRECISIONS.get(precision, 0) for precision in precisions)


def may_assert(node: Any) -> bool:
    """Return whether a float that is slightly out of range could make the GPU assert."""
    if any(may_assert(inner) for part in _subgraphs(node) for inner in all_nodes(part)):
        return True
    given = [tensor for operand in node.all_input_nodes for tensor in example_tensors(operand)]
    made = example_tensors(node) or given[:1]
    makes_index = any(tensor.dtype in (torch.int32, torch.int64) for tensor in made)
    is_cast = plain_name_of(node) in _TO_INTEGERS and any(t.is_floating_point() for t in given)
    return plain_name_of(node) in _ASSERTING or (is_cast and makes_index)
