"""All that differs between Linux and Windows. The modules of those names each satisfy it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from subprocess import Popen
from typing import Any, NoReturn, Protocol

Environ = Mapping[str, str]
# Two of the faults of a folder, which callers tell apart from the others.
FULL = "is full"
NOEXEC = "is mounted noexec"


class System(Protocol):
    NAME: str
    EXE: str  # the ending of a program's name
    DRIVER_LIBRARY: str
    LIBRARY_LISTER: tuple[str, ...]  # a command that lists the loader's libraries, if there is one
    TRITON_PACKAGE: str
    HAS_RUN_ON_GPUS: bool  # whether tcprov's own tests of a GPU are known to be sound here
    SCRIPT_ENCODING: str
    PROBE_VARIABLES: Environ
    TEMPORARY_FOLDERS: tuple[str, ...]  # where no variable names one
    SPARE_FOLDERS: tuple[str, ...]  # besides those
    MISREADS_VARIABLES_FROM: tuple[int, int] | None  # the first Triton that needs them plain

    # The machine
    def unserved_name(self) -> str | None: ...
    def machine(self) -> str: ...  # as the manifest names it
    def has_gpu_device(self) -> bool: ...
    def adapters(self) -> object: ...  # changes when the GPUs do
    def driver_folders(self, environ: Environ) -> list[str]: ...
    def user_id(self) -> int: ...
    def user_tag(self, environ: Environ) -> str: ...  # names a folder among other users'
    def account_name(self) -> str | None: ...

    # Places
    def home(self, environ: Environ) -> str: ...
    def user_cache(self, environ: Environ) -> str | None: ...
    def short_folders(self, environ: Environ) -> list[str]: ...  # for where paths have a limit
    def path_limit(self) -> int | None: ...
    def interpreters_in(self, prefix: str) -> list[str]: ...
    def config_files(self, tool: str, environ: Environ) -> tuple[list[str], list[str]]:
        """Of pip or uv: the system's, then the user's."""

    # Folders that exist
    def folder_fault(self, folder: str) -> str | None: ...
    def free_bytes(self, folder: str) -> float: ...
    def refuses_writes(self, folder: str) -> bool: ...  # by a real write, which shows quotas too
    def is_open_to_all(self, path: str) -> bool: ...
    def is_plain(self, path: str) -> bool: ...  # it survives being pasted into a command
    def has_file_locks(self, folder: str) -> bool: ...

    # Processes and commands
    def script_command(self, script: str) -> list[str]: ...  # follows the interpreter
    def start_child(
        self, argv: Sequence[str], **options: Any
    ) -> tuple[Popen[bytes], Callable[[], None]]:
        """The process, and what kills it together with its own children."""

    def was_killed_from_outside(self, code: int) -> bool: ...
    def process_space(self) -> str: ...  # within which process numbers mean the same
    def has_ended(self, process_id: int) -> bool: ...
    def become(self, command: Sequence[str], environ: Environ) -> NoReturn: ...
    def default_shell(self, environ: Environ) -> str: ...
    def quoted(self, word: str) -> str: ...
    def pip_command(self, python: str) -> str: ...
