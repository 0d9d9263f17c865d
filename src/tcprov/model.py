"""The values that pass through tcprov: the user's Options go into a Request, which gets a Plan."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal, NamedTuple

from .activation import launched_as_one_of_several
from .activation.own_python import own_interpreter
from .activation.protocol import GuardConfig
from .faults import Fault, is_broken
from .options.declared import Options
from .report import THE_HOOK, Finding, Report
from .system import native

SmokeTest = Literal["none", "quick", "full"]
SignatureKind = Literal["file", "packages", "exists"]
# Who may use a cached plan: every matching request; only those with the same download sources and
# torch variables ("circumstances"); or only those on this node as well.
Scope = Literal["everywhere", "circumstances", "node"]

_CHANGES_INDUCTOR = (
    *("TORCHINDUCTOR_", "TORCHDYNAMO_", "TORCH_COMPILE", "TORCH_LOGS", "TRITON_", "LLVM_", "MLIR_"),
    "CUDA_FORCE_PTX_JIT",
)
_HARMLESS_ENDINGS = ("_CACHE_DIR", "_HOME", "_COMPILE_THREADS")


@dataclass(frozen=True, repr=False)  # its variables may hold passwords
class Request:
    """Everything that a check of the toolchain starts from."""

    options: Options
    # The user's own variables, with tcprov's earlier changes undone.
    environ: Mapping[str, str]
    refresh: bool = False
    dry_run: bool = False
    # The least smoke test that will do. A dry run has none, unless it is `doctor --smoke`.
    smoke_test: SmokeTest = "full"
    is_for_another_program: bool = False  # which gets the guard only through variables
    is_for_one_program: bool = False  # true of `run` and `activate()`, unlike `env` and the hook
    only_reports: bool = False  # `ensure` and `doctor` apply the plan to no program
    ensure_command: str = "tcprov ensure"  # what a dry run tells the user to run
    is_for_hook: bool = False  # a working hook will make the repairs that this dry run finds

    # The program to serve. A command knows only its interpreter, and perhaps its folder.
    python: str | None = None  # None stands for the running interpreter
    python_reason: str | None = None  # why tcprov chose that interpreter, if the user did not
    path: Sequence[str] | None = None  # the program's sys.path
    program_folder: str | None = None
    loaded_libcuda: str | None = None
    has_tensorflow_first: bool = False  # the program has loaded TensorFlow, and not yet Triton

    # The guard adds these after a compile has failed.
    needs_cpp: bool = False  # a graph needs the C++ compiler, although a GPU is served
    suspects: Sequence[str] | None = None  # the files that the error names
    failed_ptxas: tuple[str, ...] = ()  # each ptxas that failed on one of the program's kernels

    @property
    def interpreter(self) -> str:
        return self.python or own_interpreter()

    @property
    def planned_by(self) -> str | None:
        """Who would make the repairs that a dry run finds."""
        if not self.dry_run:
            return None
        return THE_HOOK if self.is_for_hook else f"`{self.ensure_command}`"

    @property
    def extras(self) -> tuple[bool, ...]:
        """Which optional checks are wanted. Their plan is cached apart from the main one."""
        return self.options.nvcc, self.needs_cpp

    def allowing_quick_test(self) -> Request:
        """Return the request with the quick smoke test, unless a setting calls for the full one."""
        options = self.options
        wants_certainty = options.strict or options.fallback == "none" or self.refresh
        is_special = options.arch or options.nvcc or options.ptxas or options.compat != "auto"
        changes_inductor = any(
            name.startswith(_CHANGES_INDUCTOR) and not name.endswith(_HARMLESS_ENDINGS)
            for name in self.environ
        )
        has_ranks = launched_as_one_of_several(self.environ)
        if wants_certainty or is_special or changes_inductor or has_ranks:
            return self
        return replace(self, smoke_test="quick") if native.HAS_RUN_ON_GPUS else self

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Request:
        """Rebuild a request from what `asdict` and JSON made of it."""
        return cls(**{**_with_tuples(data), "options": Options(**_with_tuples(data["options"]))})


def _with_tuples(data: Mapping[str, Any]) -> dict[str, Any]:
    return {name: tuple(item) if isinstance(item, list) else item for name, item in data.items()}


class FileSignature(NamedTuple):
    """The state of a path when it was checked. cache/file_states.py explains the kinds."""

    kind: SignatureKind
    path: str
    state: Any


@dataclass(frozen=True)
class FolderNeeds:
    """The folders that the program will write to. Each is named by its variable."""

    used: Collection[str] = ()
    split: Collection[str] = ()  # caches whose keys ignore ptxas, which therefore get `subfolder`
    subfolder: str = ""
    refusing: Collection[str] = ()  # paths that looked usable, but refused a real write
    user_name: bool = False  # this torch fails where the user has no name
    ignores_triton_home: bool = False  # true of Triton before 3.2
    damaged: Collection[Sequence[Any]] = ()  # each damaged file's path, state and variable
    only_plain: bool = False  # this Triton misreads a variable whose path is not plain ASCII
    builds_cpp: bool = False  # Inductor will name its folders, unquoted, to a C++ compiler
    packages: str = ""  # the Python and the torch that compiled libraries are built for
    longest: int | None = None  # the longest folder whose files stay within the limit on paths


@dataclass(frozen=True)
class Plan:
    """What the checks found, and how to make compiling work."""

    report: Report
    faults: tuple[Fault, ...] = ()
    folders: FolderNeeds = FolderNeeds()
    serves_gpu: bool = False
    is_quick: bool = False  # the smoke test did not try Inductor itself
    rejects_workarounds: bool = False  # the smoke test could not compile with them
    packages: Mapping[str, str] = field(default_factory=dict)  # where torch and Triton came from
    cache_tag: str = ""  # as in the names of this Python's bytecode files, such as cpython-312

    # These decide whether the cached plan can be used again.
    files: tuple[FileSignature, ...] = ()
    scope: Scope = "everywhere"
    made: float | None = None
    expires: float | None = None
    python: str = ""
    seen_from: Sequence[Any] = ()  # tells a deleted interpreter from one on another node or mount
    based_on: Mapping[str, str] = field(default_factory=dict)  # search paths that `env` extends

    # These hold for one request, and are filled in after the plan has been saved or loaded.
    guard_config: GuardConfig | None = None
    is_cached: bool = False
    lacks_required_gpu: bool = False
    relies_on_python_path: bool = False  # neither the hook nor the wheel's start-up file runs

    @property
    def passes_strict(self) -> bool:
        # Under --arch, Triton passes its test for a GPU that this torch could never use.
        if self.report.ptxas and any(f.code == "torch-cpu-only" for f in self.report.findings):
            return False
        return self.report.works and not is_broken(self.faults, "right-results", "extensions")

    def is_refused_by(self, options: Options) -> bool:
        return self.lacks_required_gpu or (options.strict and not self.passes_strict)

    @property
    def has_problem(self) -> bool:
        """Whether the program will be slower or less safe than on a sound machine."""
        is_risky = is_broken(self.faults, "right-results")
        warned = {f.code for f in self.report.findings if f.severity == "warning"}
        is_harmed = bool(warned & {"kernel-cache-unusable", "tensorflow-first"})
        return is_risky or is_harmed or self.report.status in ("fallback", "unusable")

    @property
    def is_for_other_platform(self) -> bool:
        """Whether this is a system or an accelerator, such as ROCm, that tcprov leaves alone."""
        return any(finding.code == "platform-not-provisioned" for finding in self.report.findings)

    @property
    def needs_warning(self) -> bool:
        is_unchecked = self.report.status == "unchecked" and not self.is_for_other_platform
        return self.has_problem or is_unchecked

    def to_dict(self) -> dict[str, Any]:
        return {**asdict(self), "report": self.report.to_dict()}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Plan:
        """Rebuild a plan from what `to_dict` and JSON made of it."""
        rebuilt = {
            "report": Report.from_dict(data["report"]),
            "folders": FolderNeeds(**data["folders"]),
            "files": tuple(FileSignature(*signature) for signature in data["files"]),
            "faults": tuple(
                Fault(**{**fault, "finding": Finding(**fault["finding"])})
                for fault in data["faults"]
            ),
        }
        return cls(**{**data, **rebuilt})
