"""The Linux implementation of `interface.System`."""

from __future__ import annotations

import mmap
import os
import shlex
import signal
import stat
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from subprocess import Popen
from typing import Any, NoReturn

from .interface import FULL, NOEXEC

assert sys.platform != "win32"

import fcntl  # noqa: E402
import pwd  # noqa: E402

NAME = "Linux"
EXE = ""
DRIVER_LIBRARY = "libcuda.so.1"
LIBRARY_LISTER: tuple[str, ...] = ("/sbin/ldconfig", "-p")
TRITON_PACKAGE = "triton"
HAS_RUN_ON_GPUS = True
SCRIPT_ENCODING = sys.getfilesystemencoding()
PROBE_VARIABLES: Mapping[str, str] = {}
TEMPORARY_FOLDERS: tuple[str, ...] = ("/tmp", "/var/tmp")
SPARE_FOLDERS: tuple[str, ...] = ("/dev/shm",)
MISREADS_VARIABLES_FROM: tuple[int, int] | None = None
_DEVICE_NODES = ("/dev/nvidiactl", "/dev/dxg", "/dev/nvmap")  # Linux, WSL, Jetson
_DRIVER_FOLDERS = (
    "/usr/lib/wsl/lib",
    "/usr/local/nvidia/lib64",
    "/usr/local/nvidia/lib",
    "/.singularity.d/libs",
    "/run/opengl-driver/lib",
    "/usr/lib64-nvidia",
    "/usr/lib/{machine}-linux-gnu",
    "/usr/lib/{machine}-linux-gnu/nvidia/current",
    "/usr/lib/{machine}-linux-gnu/nvidia",
    "/usr/lib/{machine}-linux-gnu/tegra",
    "/usr/lib64",
    "/usr/lib",
)


def unserved_name() -> str | None:
    return None if sys.platform == "linux" else {"darwin": "macOS"}.get(sys.platform, sys.platform)


def machine() -> str:
    return "jetson" if os.path.exists("/etc/nv_tegra_release") else os.uname().machine


def c_library() -> str:
    try:
        return os.confstr("CS_GNU_LIBC_VERSION") or ""
    except (OSError, ValueError):
        return "not glibc"


def has_gpu_device() -> bool:
    return any(map(os.path.exists, _DEVICE_NODES))


def adapters() -> object:
    return None  # cache/hardware.py learns more from /proc/driver/nvidia


def driver_folders(environ: Mapping[str, str]) -> list[str]:
    named = [environ.get("TRITON_LIBCUDA_PATH", ""), *environ.get("LD_LIBRARY_PATH", "").split(":")]
    return named + [folder.format(machine=os.uname().machine) for folder in _DRIVER_FOLDERS]


def user_id() -> int:
    return os.getuid()


def user_tag(environ: Mapping[str, str]) -> str:
    return str(os.getuid())


def account_name() -> str | None:

    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return None


def home(environ: Mapping[str, str]) -> str:
    return environ.get("HOME") or os.path.expanduser("~")


def user_cache(environ: Mapping[str, str]) -> str | None:
    """Return the user's cache folder for tcprov, unless it lies in a home that does not exist."""
    import platformdirs  # it is slow to import, and TCPROV_CACHE_DIR makes it needless

    has_home = os.path.isabs(home(environ)) and os.path.isdir(home(environ))
    if not has_home and not os.path.isabs(environ.get("XDG_CACHE_HOME", "").strip()):
        return None
    folder = platformdirs.user_cache_dir("tcprov")
    return folder if os.path.isabs(folder) else None


def short_folders(environ: Mapping[str, str]) -> list[str]:
    return []


def path_limit() -> int | None:
    return None


def interpreters_in(prefix: str) -> list[str]:
    return [f"{prefix}/bin/python"]


def config_files(tool: str, environ: Mapping[str, str]) -> tuple[list[str], list[str]]:
    name = "pip/pip.conf" if tool == "pip" else "uv/uv.toml"
    shared = environ.get("XDG_CONFIG_DIRS", "/etc/xdg").split(os.pathsep)
    user = environ.get("XDG_CONFIG_HOME") or f"{home(environ)}/.config"
    last = "/etc/pip.conf" if tool == "pip" else f"/etc/{name}"
    legacy = [f"{home(environ)}/.pip/pip.conf"] if tool == "pip" else []
    return [*(f"{folder}/{name}" for folder in shared), last], [*legacy, f"{user}/{name}"]


def folder_fault(folder: str) -> str | None:
    disk = os.statvfs(folder)
    if not os.access(folder, os.W_OK | os.X_OK):
        is_foreign = os.stat(folder).st_uid != os.getuid() and not disk.f_flag & os.ST_RDONLY
        return "belongs to another user" if is_foreign else "is read-only"
    if disk.f_flag & getattr(os, "ST_NOEXEC", 0):
        return NOEXEC
    return FULL if disk.f_files and not disk.f_favail else None


def free_bytes(folder: str) -> float:
    disk = os.statvfs(folder)
    return disk.f_bavail * disk.f_frsize if disk.f_blocks else float("inf")


def refuses_writes(folder: str) -> bool:

    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            file.write(b"\0")
            file.flush()
            mmap.mmap(file.fileno(), 1, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_EXEC).close()
    except OSError:
        return True
    return False


def is_open_to_all(path: str) -> bool:
    try:
        return bool(os.stat(path).st_mode & stat.S_IWOTH)
    except OSError:
        return False


def is_plain(path: str) -> bool:
    return all(letter.isalnum() or letter in "/._-+,@=" for letter in path)


def has_file_locks(folder: str) -> bool:

    with tempfile.TemporaryFile(dir=folder) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return False
    return True


def process_space() -> str:
    return os.path.realpath("/proc/self/ns/pid").rpartition("/")[2]


def has_ended(process_id: int) -> bool:
    return not os.path.exists(f"/proc/{process_id}")


def script_command(script: str) -> list[str]:
    return [script]


def start_child(argv: Sequence[str], **options: Any) -> tuple[Popen[bytes], Callable[[], None]]:

    # The watchdog's input closes however tcprov ends, even by SIGKILL. It then kills the child.
    script = 'read child && { read _; kill -s KILL -- "-$child"; }'
    reader, writer = os.pipe()
    watchdog = ExitStack()
    watchdog.callback(os.close, writer)
    with suppress(OSError):
        shell = subprocess.Popen(
            ["/bin/sh", "-c", script],
            env={},
            stdin=reader,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        watchdog.callback(shell.wait)
        watchdog.callback(shell.kill)

    def tell_watchdog() -> None:
        # The child does this itself before its program starts, since tcprov may be killed at any
        # moment. This takes no lock, so it is safe although tcprov has threads.
        os.write(writer, b"%d\n" % os.getpid())

    try:
        process = subprocess.Popen(
            argv, start_new_session=True, preexec_fn=tell_watchdog, **options
        )
    except OSError:
        watchdog.close()
        raise
    finally:
        os.close(reader)  # until now it let that write succeed even with no watchdog

    def kill() -> None:
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
        watchdog.close()

    return process, kill


def was_killed_from_outside(code: int) -> bool:
    """Return whether a signal from outside ended the process, as when memory runs out."""

    names = ("SIGKILL", "SIGTERM", "SIGINT", "SIGHUP", "SIGXCPU", "SIGXFSZ")
    return -code in (getattr(signal, name) for name in names)


def become(command: Sequence[str], environ: Mapping[str, str]) -> NoReturn:

    # Python ignores these two, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execvpe(command[0], list(command), environ)


def default_shell(environ: Mapping[str, str]) -> str:
    return "fish" if os.path.basename(environ.get("SHELL", "")) == "fish" else "sh"


def quoted(word: str) -> str:

    return shlex.quote(word)


def pip_command(python: str) -> str:
    return "pip"
