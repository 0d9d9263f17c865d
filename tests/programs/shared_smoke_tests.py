"""Let the tests of one pytest run share each smoke test that has passed.

Most tests start from one of a few machines, on which tcprov's probes take seconds to find the same
thing. A .pth file calls `share` in each probe's process. The first probe on a machine really runs.
A later one repeats its events, if the request, the variables, the mounts and the test's own files
are all equal. A failure is never shared, and the user's program always runs.
"""

import functools
import hashlib
import json
import os
import sys
from pathlib import Path

CHANNEL = "TCPROV_PROBE_CHANNEL"
# These name a new file, folder or port each time, or are options that no probe reads.
UNREAD_VARIABLES = (
    *(CHANNEL, "TMPDIR", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TCPROV_CACHE_DIR"),
    *("TCPROV_INDEX_URL", "TCPROV_CONDA_CHANNEL", "TCPROV_OFFLINE", "TCPROV_KERNEL_CACHE"),
    *("TCPROV_ARCH", "TCPROV_DRIVER_CUDA", "TCPROV_PTXAS", "TCPROV_FALLBACK"),
)
# A probe that only imports torch compiles nothing, so it reads none of these either.
COMPILE_VARIABLES = (
    *("PATH", "CC", "CXX", "CUDA_HOME", "TRITON_PTXAS_PATH", "TORCH_COMPILE_CACHE_KEY_TAG"),
    *("NVDISASM", "TCPROV_NO_WORKAROUNDS"),
)
LOADED_SUFFIXES = {".py", ".pth", ".so"}
UNREAD_NAMES = {"tmp", "receipts", "locks", "__pycache__", "program.py", "witness.py"}
MAX_FILES = 200
MAX_BYTES = 1 << 20  # a larger file, such as ptxas, is known by its size
PLACEHOLDER = "<the test's folder>"


def files_of(folder):
    """Return the name, mode and content of each file that the test has made, or None if many."""
    found = []
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(set(folders) - UNREAD_NAMES)
        links = [name for name in folders if Path(parent, name).is_symlink()]
        for path in (Path(parent, name) for name in sorted({*names, *links} - UNREAD_NAMES)):
            try:
                found.append((str(path), path.lstat().st_mode, content_of(path)))
            except OSError:  # the test is changing its files, or has made one unreadable
                return None
            if len(found) > MAX_FILES:
                return None
    return found


def content_of(path):
    if path.is_symlink():
        return os.readlink(path)
    size = path.stat().st_size
    return path.read_text("latin-1") if path.is_file() and size <= MAX_BYTES else size


def is_loaded(path):
    """Return whether an import could read this file. A link may lead to a whole package."""
    return bool(LOADED_SUFFIXES.intersection(path.suffixes)) or path.is_symlink()


def key_of(folder, files):
    request = json.loads(sys.argv[1])
    # The program's own folder is the test's, and `files` covers that.
    del request["program_folder"]
    search_path = json.loads(Path(request.pop("path_file")).read_text()) or []
    additions = [entry for entry in search_path if entry not in (*sys.path, folder, "")]
    unread = UNREAD_VARIABLES
    only_imports_torch = request.get("backend", "") is None or request.get("only_asks")
    if only_imports_torch:
        unread += COMPILE_VARIABLES
        files = [file for file in files if is_loaded(Path(file[0]))]
    variables = sorted(item for item in os.environ.items() if item[0] not in unread)
    mounts = Path("/proc/self/mounts").read_text()
    text = repr((sys.argv[0], request, sys.executable, additions, variables, files, mounts))
    return hashlib.sha256(text.replace(folder, PLACEHOLDER).encode()).hexdigest()


@functools.lru_cache  # Python reads a venv's .pth files twice
def share(results, folder):
    """Repeat a result from the folder `results` and exit, or else save this probe's there."""
    files = files_of(folder)
    if not files:
        return
    saved, channel = Path(results, key_of(folder, files)), Path(os.environ[CHANNEL]).absolute()
    if saved.exists():
        channel.write_text(saved.read_text().replace(PLACEHOLDER, folder))
        os._exit(0)
    probe, real_exit = os.getpid(), os._exit

    def save_and_exit(status):
        text = channel.read_text()
        events = map(json.loads, text.splitlines())
        has_passed = not any(event.get("error") or event.get("wrong") for event in events)
        # A test may watch what the probe does, through a wrapper that writes to a file.
        if os.getpid() == probe and status == 0 and has_passed and files_of(folder) == files:
            draft = saved.with_suffix(f".{probe}")
            draft.write_text(text.replace(folder, PLACEHOLDER))
            draft.replace(saved)
        real_exit(status)

    os._exit = save_and_exit
