"""Build Triton's cuda_utils module, which tests the C compiler, the headers and libcuda."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

from tcprov.process.children import Child, Runner

from .failure import Failure, first_failure

_HEADERS = {"cuda-header-missing": "cuda.h", "python-headers-missing": "Python.h"}


@dataclass(frozen=True)
class CudaUtilsBuild:
    compiling: Failure | None = None  # the failure to build against a fake libcuda
    linking: Failure | None = None  # the failure to build against the real libcuda, or to import
    name: str | None = None  # the module's path within Triton's cache, if it was imported

    @property
    def blames_compiler(self) -> bool:
        """Whether the compiler failed, wrote nothing, or wrote a library that does not load."""
        return bool(self.compiling and re.search(r"CalledProcessError|\.so\b", self.compiling.text))

    @property
    def missing_header(self) -> str | None:
        """The header for want of which the build failed, if it is cuda.h or Python.h."""
        known = self.compiling and self.compiling.known_cause
        return _HEADERS.get(known.code) if known else None


class CudaUtilsBuilds:
    """Keeps each build, so that on a healthy machine one build serves every check."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._started: dict[object, Child] = {}

    def start(self, env: Mapping[str, str | None], with_driver: bool) -> Child:
        key = (frozenset(env.items()), with_driver)
        if key not in self._started:
            fresh = {**env, **self._runner.empty_caches()}
            request = {"with_driver": with_driver}
            self._started[key] = self._runner.probe("try_cuda_utils", request, fresh)
        return self._started[key]

    def build(self, env: Mapping[str, str | None], with_driver: bool) -> CudaUtilsBuild:
        result = self.start(env, with_driver).result()
        failure = first_failure(result)
        if not with_driver:
            return CudaUtilsBuild(compiling=failure)
        if not failure:
            return CudaUtilsBuild(name=(result.event("cuda_utils") or {})["name"])
        compiling = self.build(env, with_driver=False).compiling
        return CudaUtilsBuild(compiling, linking=None if compiling else failure)

    def loads(self, path: str, env: Mapping[str, str | None]) -> bool:
        return not first_failure(self._runner.probe("try_cuda_utils", {"load": path}, env).result())
