"""The Windows implementation of `interface.System`. It needs no administrator or symlink."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import sys
import zlib
from collections.abc import Callable, Mapping, Sequence
from subprocess import Popen
from typing import Any, NoReturn

assert sys.platform == "win32"

import winreg  # noqa: E402

NAME = "Windows"
EXE = ".exe"
DRIVER_LIBRARY = "nvcuda.dll"
LIBRARY_LISTER: tuple[str, ...] = ()
TRITON_PACKAGE = "triton-windows"
HAS_RUN_ON_GPUS = False
SCRIPT_ENCODING = "oem"  # cmd reads a batch file in this encoding
# A kernel's long name would take its path in the scratch folder past the limit.
PROBE_VARIABLES: Mapping[str, str] = {"TORCHINDUCTOR_UNIQUE_KERNEL_NAMES": "0"}
TEMPORARY_FOLDERS: tuple[str, ...] = ()
# This folder's path is in ASCII, which the user's own may not be.
SPARE_FOLDERS: tuple[str, ...] = (os.environ.get("PROGRAMDATA", r"C:\ProgramData"),)
# From this release, Triton reads its variables in the code page, and decodes them as UTF-8.
MISREADS_VARIABLES_FROM: tuple[int, int] | None = (3, 5)
_MAX_PATH = 259
_ACCESS_DENIED = 5
_DRIVERS_DEVICES = r"SYSTEM\CurrentControlSet\Services\nvlddmkm\Enum"
# An embedded Python does not put a script's folder on its path.
_RUN_SCRIPT = (
    "import os, runpy, sys; del sys.argv[0]; "
    "sys.path[:] = [os.path.dirname(sys.argv[0]), *filter(None, sys.path)]; "
    "runpy.run_path(sys.argv[0], run_name='__main__')"
)


def _registry(path: str) -> dict[str, Any]:
    try:
        with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, path) as key:
            return dict(winreg.EnumValue(key, n)[:2] for n in range(winreg.QueryInfoKey(key)[1]))
    except OSError:
        return {}


def unserved_name() -> str | None:
    return None if "AMD64" in sys.version else "Windows with a Python that is not for x86_64"


def machine() -> str:
    return "windows"


def c_library() -> str:
    return "ucrt"


def has_gpu_device() -> bool:
    return bool(_registry(_DRIVERS_DEVICES).get("Count"))


def adapters() -> object:
    return sorted(map(str, _registry(_DRIVERS_DEVICES).values()))


def driver_folders(environ: Mapping[str, str]) -> list[str]:
    return [os.path.join(environ.get("SYSTEMROOT", r"C:\Windows"), "System32")]


def user_id() -> int:
    return 0  # os.stat gives 0 for the owner of every file


def user_tag(environ: Mapping[str, str]) -> str:
    """Derive the tag from a private folder, so no other user can make tcprov's folder first."""

    private = environ.get("LOCALAPPDATA", "")
    identity = (private, os.stat(private).st_ino if os.path.isdir(private) else None)
    return f"{zlib.crc32(ascii(identity).encode()):08x}"


def account_name() -> str | None:
    return None


def home(environ: Mapping[str, str]) -> str:
    return environ.get("USERPROFILE") or os.path.expanduser("~")


def user_cache(environ: Mapping[str, str]) -> str | None:
    import platformdirs

    base = environ.get("LOCALAPPDATA") or platformdirs.user_data_dir()
    return os.path.join(base, "tcprov", "Cache")


def short_folders(environ: Mapping[str, str]) -> list[str]:
    return [os.path.join(home(environ), ".tcprov")]


def path_limit() -> int | None:
    is_lifted = _registry(r"SYSTEM\CurrentControlSet\Control\FileSystem").get("LongPathsEnabled")
    return None if is_lifted else _MAX_PATH


def interpreters_in(prefix: str) -> list[str]:
    """Return where a venv has its interpreter, and where conda or a portable Python has it."""
    return [os.path.join(prefix, "Scripts", "python.exe"), os.path.join(prefix, "python.exe")]


def config_files(tool: str, environ: Mapping[str, str]) -> tuple[list[str], list[str]]:
    name = r"pip\pip.ini" if tool == "pip" else r"uv\uv.toml"
    shared = environ.get("PROGRAMDATA", r"C:\ProgramData")
    users = [home(environ), environ.get("APPDATA", home(environ))]
    return [os.path.join(shared, name)], [os.path.join(folder, name) for folder in users]


def folder_fault(folder: str) -> str | None:
    return "is read-only" if refuses_writes(folder) else None


def free_bytes(folder: str) -> float:

    return shutil.disk_usage(folder).free


def refuses_writes(folder: str) -> bool:
    """Try to create a file. os.access allows every folder, and tempfile then tries for hours."""
    path = os.path.join(folder, f".tcprov-{os.urandom(4).hex()}")
    try:
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY | os.O_TEMPORARY))
    except OSError:
        return True
    return False


def is_open_to_all(path: str) -> bool:
    return False  # a file's mode says nothing of its access list


def is_plain(path: str) -> bool:
    # No shell gets the path, but some Triton releases misread other letters.
    return path.isascii()


def has_file_locks(folder: str) -> bool:
    return True


def process_space() -> str:
    return ""


def has_ended(process_id: int) -> bool:
    import _winapi

    try:
        _winapi.CloseHandle(_winapi.OpenProcess(_winapi.SYNCHRONIZE, False, process_id))
    except OSError as error:
        return error.winerror != _ACCESS_DENIED
    return False


def script_command(script: str) -> list[str]:
    return ["-c", _RUN_SCRIPT, script]


def start_child(argv: Sequence[str], **options: Any) -> tuple[Popen[bytes], Callable[[], None]]:

    from .windows_job import Job

    with Job.crashing_quietly():
        flags = subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW
        process = subprocess.Popen(argv, creationflags=flags, **options)
    job = Job(process.pid)

    def kill() -> None:
        job.close()
        process.kill()

    return process, kill


def was_killed_from_outside(code: int) -> bool:
    # These codes stand for Ctrl-C and for a lack of memory.
    return code in (0xC000013A, 0xC0000017, 0xC000012D)


def become(command: Sequence[str], environ: Mapping[str, str]) -> NoReturn:
    """Run the command and exit with its code, since Windows has no exec. It gets Ctrl-C itself."""

    program = shutil.which(command[0], path=environ.get("PATH")) or command[0]
    process = subprocess.Popen([program, *command[1:]], env=environ)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    code = process.wait()
    sys.exit(code - (1 << 32) if code >= 1 << 31 else code)


def default_shell(environ: Mapping[str, str]) -> str:
    return "cmd" if "PROMPT" in environ else "powershell"  # only cmd sets this variable


def quoted(word: str) -> str:
    """Quote a word of a command that the user may paste into cmd or PowerShell."""
    return f'"{word}"' if set(word) & set(" <>&|()^;,'") else word


def pip_command(python: str) -> str:
    """Return the command for this Python's pip, which for a portable Python is not on PATH."""
    return f"{quoted(python)} -m pip"
