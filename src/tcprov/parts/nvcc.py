"""An nvcc for torch.utils.cpp_extension: a toolkit that is here and fits, else a download."""

from __future__ import annotations

import glob
import os
import tempfile
from pathlib import Path

from tcprov.manifest import Artifact, Tool, Version
from tcprov.report import OptionError, error, fixed, warning
from tcprov.smoke import error_text
from tcprov.supply.errors import SupplyError
from tcprov.supply.recipe import Recipe
from tcprov.supply.store import short_hash
from tcprov.survey import compilers, toolkits
from tcprov.survey.facts import Toolkit
from tcprov.warm.parsing import dotted

from . import hints
from .context import Context, Outcome, lost, noted, watching

_SOURCE = "#include <cuda_fp16.h>\n__global__ void twice(float *x) { *x *= 2; }\n"


def _place(artifact: Artifact, path: str) -> str:
    """A wheel has nvidia/cu13/bin/nvcc, and an archive TOP/bin/nvcc."""
    top, _, inner = path.partition("/")
    return inner.partition("/")[2] if top == "nvidia" else inner


def _add_link_names(tool: Tool, folder: Path) -> None:
    if (folder / "lib").is_dir():
        (folder / "lib64").symlink_to("lib")
        for library in list(folder.glob("**/lib*.so.*")):
            stem, _, version = library.name.partition(".so.")
            for name in (f"{stem}.so", f"{stem}.so.{version.split('.')[0]}"):
                if not os.path.lexists(library.with_name(name)):
                    library.with_name(name).symlink_to(library.name)


RECIPE = Recipe("nvcc", "bin/nvcc", _place, _add_link_names)


def check(context: Context) -> Outcome:
    machine, settings = context.machine, context.settings
    if not settings.nvcc:
        return Outcome()
    torchs = machine.torch.cuda if machine.torch else None
    wanted = torchs or machine.target_driver[:1] or settings.driver_cuda or ()
    folders = compilers.search_folders(machine.python, context.env, settings.no_system)
    hosts = list(compilers.candidates(folders, compilers.CXX_PATTERNS))
    install_cxx = hints.install_from_system("c++")
    if not hosts:
        message = "nvcc needs a C++ compiler for the host's code, and there is none."
        return lost(error("nvcc-host-compiler", message, install_cxx), "extensions")
    for toolkit in _fitting_toolkits(context, wanted):
        fault, ccbin = _host_compiler(context, toolkit, hosts)
        if not fault:
            return _adopt(context, toolkit, ccbin, wanted)
    try:
        tool = _release(context, wanted)
        home = context.supplier.install(RECIPE, tool).parent.parent
    except (SupplyError, OptionError) as failure:
        is_listed = isinstance(failure, SupplyError)
        hint = hints.air_gap(tool, f"nvcc=={dotted(tool.version[:2])}") if is_listed else None
        message = f"No nvcc for CUDA {dotted(wanted)} is here, and none can be had: {failure}."
        return lost(error("nvcc-unavailable", message, hint), "extensions")
    toolkit = Toolkit(str(home), tool.version, "cache")
    fault, ccbin = _host_compiler(context, toolkit, hosts) if home.exists() else (None, None)
    if fault:
        message = f"{tool} compiles with none of the C++ compilers here: {fault}."
        hint = f"install an older g++ ({install_cxx}-12), and run `tcprov ensure --nvcc --refresh`."
        return lost(error("nvcc-host-compiler", message, hint), "extensions")
    return _adopt(context, toolkit, ccbin, wanted)


def _fitting_toolkits(context: Context, wanted: Version) -> list[Toolkit]:
    """Those of the wanted major: first the one that torch would take, then torch's own minor."""
    python, current = context.machine.python, _torchs_choice(context)
    here = toolkits.find_toolkits(context.runner, python, context.settings.no_system)
    fitting = [t for t in here if (not wanted or t.version[0] == wanted[0]) and _has_runtime(t)]
    return sorted(fitting, key=lambda t: (t.home != current, t.version[: len(wanted)] != wanted))


def _release(context: Context, wanted: Version) -> Tool:
    """torch's own minor release if there is one: another of that major only draws a warning."""
    try:
        return context.manifest.find("nvcc", context.machine.kind, wanted)
    except OptionError:
        return context.manifest.find("nvcc", context.machine.kind, wanted[:1])


def _has_runtime(toolkit: Toolkit) -> bool:
    home = glob.escape(toolkit.home)
    patterns = (f"{home}/include/cuda_runtime.h", f"{home}/targets/*/include/cuda_runtime.h")
    return any(map(glob.glob, patterns))


def _torchs_choice(context: Context) -> str:
    nvcc = compilers.on_path("nvcc", context.env)
    guess = os.path.dirname(os.path.dirname(nvcc)) if nvcc else "/usr/local/cuda"
    return os.path.normpath(context.env.get("CUDA_HOME") or context.env.get("CUDA_PATH") or guess)


def _host_compiler(
    context: Context, toolkit: Toolkit, hosts: list[str]
) -> tuple[str | None, str | None]:
    """Why nothing compiles; else the compiler to name, if torch's own choice will not do."""
    source = Path(tempfile.mkdtemp(dir=context.runner.scratch), "test.cu")
    source.write_text(_SOURCE)
    targets = [f"-gencode=arch=compute_{g.capability},code={g.arch}" for g in context.machine.gpus]
    command = [f"{toolkit.home}/bin/nvcc", *targets, "-c", str(source), "-o", f"{source}.o"]
    default = context.env.get("CC")  # torch passes CC on to nvcc
    faults = []
    for ccbin in (default, *hosts):
        choice = ["-ccbin", ccbin] if ccbin else []
        result = context.runner.run(*command, *choice, env=context.probe_env)
        if result.ok:
            return None, None if ccbin == default else ccbin
        faults.append(error_text.cause(result.output, result.last_words))
    return faults[0], None


def _with_library_headers(context: Context, toolkit: Toolkit) -> str:
    """A tree of links that adds what torch's headers include (cusparse.h) and libcudart.so."""
    wheels = toolkits.wheel_folders(context.machine.python, "include")

    def fill(folder: Path) -> None:
        for name in ("bin", "nvvm"):
            (folder / name).symlink_to(f"{toolkit.home}/{name}")
        _link_all(folder / "include", [f"{toolkit.home}/include", *wheels])
        _link_all(folder / "lib64", [f"{toolkit.home}/lib"])

    name = f"cuda-home-{dotted(toolkit.version)}-{short_hash(toolkit.home, wheels)}"
    return str(context.supplier.store.build(name, fill))


def _link_all(folder: Path, sources: list[str]) -> None:
    """The first source wins. A library also gets its name without a version, for the linker."""
    folder.mkdir()
    for path in (path for source in sources for path in Path(source).glob("*")):
        names = [path.name]
        if ".so." in path.name:
            names.append(path.name.partition(".so.")[0] + ".so")
        for name in names:
            if not os.path.lexists(folder / name):
                (folder / name).symlink_to(path)


def _adopt(context: Context, toolkit: Toolkit, ccbin: str | None, wanted: Version) -> Outcome:
    nvcc, home = f"nvcc {dotted(toolkit.version)}", toolkit.home
    if toolkit.origin in ("cache", "wheel"):
        home = _with_library_headers(context, toolkit)
    outcome = watching(f"{toolkit.home}/bin/nvcc", f"{home}/bin/nvcc", ccbin)
    if os.path.realpath(home) != os.path.realpath(_torchs_choice(context)):
        release = f" for CUDA {dotted(wanted)}" if wanted else ""
        problem = f"torch.utils.cpp_extension would find no working nvcc{release}."
        outcome += Outcome(
            (fixed("nvcc-missing", problem, f"{nvcc} in {home}"),), {"CUDA_HOME": home}
        )
    if ccbin:
        flags = f"{context.env.get('NVCC_APPEND_FLAGS', '')} -ccbin {ccbin}".strip()
        repair = fixed(
            "nvcc-host-compiler", f"{nvcc} does not accept the default C++ compiler.", ccbin
        )
        outcome += Outcome((repair,), {"NVCC_APPEND_FLAGS": flags})
    if context.settings.arch and "TORCH_CUDA_ARCH_LIST" not in context.env:
        archs = (f"{gpu // 10}.{gpu % 10}" for gpu in context.settings.arch)
        outcome += Outcome(env={"TORCH_CUDA_ARCH_LIST": ";".join(archs)})
    if context.machine.torch and not compilers.on_path("ninja", context.env):
        message = "torch.utils.cpp_extension builds with ninja, which is not on PATH."
        outcome += noted(warning("nvcc-ninja-missing", message, "pip install ninja"))
    return outcome
