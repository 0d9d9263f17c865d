"""Gather the pieces that a toolkit lacks, from this machine or else by download."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tcprov.checks import hints
from tcprov.checks.context import CheckResult, Context, broken_by, depending_on, with_findings
from tcprov.checks.provide import Candidate, provide
from tcprov.detect import compilers, toolkits
from tcprov.detect.facts import Toolkit
from tcprov.download.errors import DownloadError
from tcprov.download.recipe import Recipe
from tcprov.download.store import short_hash
from tcprov.manifest import Tool
from tcprov.report import Finding, OptionError, fixed, warning
from tcprov.versions import dotted

from . import layout, recipes
from .layout import DISASSEMBLERS, PIECES, Contents
from .needs import Needs


def _shortfall(needs: Needs, piece: str, finding: Finding) -> CheckResult:
    """Report a missing piece, as an error only if an installed library cannot do without it."""
    users = needs.users_of(piece)
    if not users:
        return with_findings(finding) + hints.RETRY_SOON
    message = f"{finding.message} {' and '.join(users)} cannot build without it."
    return broken_by(finding.replace(severity="error", message=message), "extensions")


@dataclass
class _Gatherer:
    context: Context
    needs: Needs
    toolkit: Toolkit
    result: CheckResult = field(default_factory=CheckResult)

    def release(self, recipe: Recipe) -> Tool:
        """Return the first release of nvcc's major that is as new as nvcc, or else its last one."""
        version = self.toolkit.version[:2]
        if recipe is recipes.CUOBJDUMP:
            version = max(version, (12, 0))  # cuobjdump 12 also reads the code of CUDA 11
        known = self.context.manifest.releases(recipe.tool, self.context.machine.kind)
        later = (tool for tool in known if version <= tool.version < (version[0] + 1,))
        return next(later, None) or self.context.manifest.find(
            recipe.tool, self.context.machine.kind, version[:1]
        )

    def fetch(self, piece: str, recipe: Recipe) -> list[str]:
        """Download a piece and return its folder in a list, or report why not and return none."""
        tool = None
        try:
            tool = self.release(recipe)
            program = self.context.downloader.install(recipe, tool)
        except (DownloadError, OptionError) as failure:
            problem = (
                f"The CUDA toolkit lacks {PIECES[piece]}, and it cannot be downloaded: {failure}."
            )
            hint = hints.air_gap(tool, f"{tool.name}=={dotted(tool.version[:2])}") if tool else None
            self.result += _shortfall(self.needs, piece, warning("nvcc-incomplete", problem, hint))
            return []
        self.result += depending_on(program)
        return [str(program.parent.parent)]

    def own_headers(self) -> list[str]:
        """Download nvcc's own headers if it lacks them.

        A failure raises, and rules this nvcc out.
        """
        if self.toolkit.origin == "cache" or layout.has_own_headers(self.toolkit):
            return []
        kind, minor = self.context.machine.kind, self.toolkit.version[:2]
        tool = recipes.headers_of(self.context.manifest.find("nvcc", kind, minor))
        header = self.context.downloader.install(recipes.NVCC_HEADERS, tool)
        self.result += depending_on(header)
        return [str(header.parent.parent)]

    def libraries(self, roots: list[str]) -> list[str]:
        added = []
        if not layout.find(roots, "include", "cublas_v2.h"):
            added += self.fetch("cublas", recipes.LIBRARY_HEADERS)
        if not layout.find(roots, "include", "cuda_profiler_api.h"):
            added += self.fetch("profiler-headers", recipes.PROFILER_HEADERS)
        if self.needs.users_of("curand") and not layout.find(roots, "lib", "libcurand.so*"):
            curand = self.fetch("curand", recipes.CURAND)
            # torch has not loaded this curand, so an extension that links against it must be able
            # to find it.
            for root in curand:
                self.result += CheckResult(
                    env=_appending(self.context, "LD_LIBRARY_PATH", f"{root}/lib")
                )
            added += curand
        elif not layout.find(roots, "include", "curand.h"):
            added += self.fetch("curand-headers", recipes.CURAND_HEADERS)
        return added

    def disassemblers(self) -> list[str]:
        triton = self.context.machine.triton
        for root in [self.toolkit.home, *([f"{triton.folder}/backends/nvidia"] if triton else [])]:
            programs = [f"{root}/bin/{name}" for name in DISASSEMBLERS]
            if all(map(self.reads_nvccs_code, programs)):
                self.result += depending_on(*programs)
                return programs
        roots = self.fetch("cuobjdump", recipes.CUOBJDUMP)
        return [f"{root}/bin/{name}" for root in roots for name in DISASSEMBLERS]

    def tile_compiler(self) -> list[str]:
        """Return the machine's `tileiras`, if it has one. FlashInfer's cuTile kernels need it."""
        context = self.context
        folders = [f"{home}/bin" for home in (self.toolkit.home, toolkits.chosen_home(context.env))]
        others = toolkits.environment_folders(context.machine.python)
        others += [] if context.options.no_system else toolkits.system_folders(context.env)
        paths = (f"{folder}/tileiras" for folder in [*folders, *dict(others)])
        found = list(filter(os.path.isfile, paths))[:1]
        self.result += depending_on(*found)
        return found

    def reads_nvccs_code(self, program: str) -> bool:
        if not os.path.isfile(program):
            return False
        answer = self.context.runner.run(program, "--version", limit=toolkits.ANSWER_SECONDS)
        version, nvccs = toolkits.reported_version(answer.output), self.toolkit.version
        return version[:1] == nvccs[:1] and version[:2] >= nvccs[:2]


def _appending(context: Context, variable: str, folder: str) -> dict[str, str]:
    return {variable: os.pathsep.join(filter(None, [context.env.get(variable), folder]))}


def gather(context: Context, needs: Needs, toolkit: Toolkit) -> tuple[Contents, CheckResult]:
    gatherer = _Gatherer(context, needs, toolkit)
    roots = [*gatherer.own_headers(), toolkit.home]
    roots += layout.library_roots(context, toolkit.version[0])
    roots = list(dict.fromkeys([*roots, *gatherer.libraries(roots)]))
    programs = gatherer.disassemblers() + gatherer.tile_compiler()
    folders = (
        f for root in roots for kind in ("include", "lib") for f in layout.folders(root, kind)
    )
    whole = Contents(toolkit, tuple(roots), tuple(programs), takes_ptxas_from_path(context))
    return whole, gatherer.result + depending_on(*folders)


def takes_ptxas_from_path(context: Context) -> bool:
    """Return whether Triton found its ptxas on PATH, as conda-forge's Triton does.

    The toolkit must then not put another ptxas ahead of the one that was tested.
    """
    on_path = compilers.on_path("ptxas", context.env)
    return on_path is not None and any(
        use.origin != "variable" and os.path.realpath(use.path) == os.path.realpath(on_path)
        for use in context.ptxas_uses
    )


def ninja(context: Context, needs: Needs) -> CheckResult:
    """Put ninja on PATH, in a folder that holds nothing else."""
    if not context.machine.torch and not needs.users_of("ninja"):
        return CheckResult()
    result = CheckResult(depends_on=hints.program_signatures(context, "ninja", "exists"))

    def test(program: Candidate) -> str | None:
        answer = context.runner.run(program.path, "--version", limit=toolkits.ANSWER_SECONDS)
        return None if answer.ok else answer.last_words

    in_use = compilers.on_path("ninja", context.env)
    provision = provide(context, recipes.NINJA, test, in_use=in_use, on_machine=_ninjas(context))
    if provision.is_in_use:
        return result
    state = f"does not start ({provision.fault_in_use})" if in_use else "is not on PATH"
    problem = f"Extensions are built with ninja, which {state}"
    if not provision.tool:
        message = f"{problem}, and it cannot be downloaded: {provision.failure}."
        missing = warning("nvcc-ninja-missing", message, "pip install ninja")
        return result + _shortfall(needs, "ninja", missing)
    program = provision.tool.path
    repair = fixed("nvcc-ninja-missing", f"{problem}.", os.path.realpath(program))
    folder = os.path.dirname(program)
    env = context.prepending("PATH", folder) if in_use else _appending(context, "PATH", folder)
    return result + CheckResult((repair,), env) + depending_on(program)


def _ninjas(context: Context) -> Iterator[str]:
    """Yield a link in the cache to each ninja that is installed in the served environment."""
    python = context.machine.python
    places = (f"{folder}/bin/ninja" for folder in (python.prefix, *python.path))
    for installed in filter(os.path.isfile, places):

        def link(folder: Path, target: str = installed) -> None:
            (folder / "bin").mkdir()
            (folder / "bin/ninja").symlink_to(target)

        entry = context.downloader.store.build(f"link-to-ninja-{short_hash(installed)}", link)
        yield str(entry / "bin/ninja")
