"""Ask torch whether it would build a `setup.py` extension with this compiler and this toolkit."""

from __future__ import annotations

from typing import Any

import probe_io


def ask() -> dict[str, Any]:
    from torch.utils import cpp_extension

    compiler = probe_io.request["compiler"]
    _, version = cpp_extension.get_compiler_abi_compatibility_and_version(compiler)
    try:
        cpp_extension._check_cuda_version(compiler, version)
    except RuntimeError as error:
        return {"refusal": str(error)}
    return {}


probe_io.run(lambda: probe_io.step("compiler", ask))
