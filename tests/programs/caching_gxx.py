"""Run the system's g++, but build each of Inductor's sources only once for all tests.

    python caching_gxx.py CACHE_FOLDER TEMPORARY_FOLDER G++_ARGUMENT...

Every test starts with empty caches, so that it meets the faults which it sets up. Most tests then
build the same few kernels, and each takes g++ several seconds. Only builds that succeed are kept,
and only if another test could use them.
"""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

GXX = "/usr/bin/g++"
# These can make a build fail, or change its result.
VARIABLES = ("CPATH", "CPLUS_", "LIBRARY_PATH", "LD_", "GCC_", "COMPILER_PATH")


def resolved(word):
    """Return an argument with the links in its folder resolved, if it is -I or -L."""
    return word[:2] + os.path.realpath(word[2:]) if word.startswith(("-I/", "-L/")) else word


def settings_of(arguments, source, output):
    """Return all that decides this build, apart from the text of its source."""
    words = [resolved(word) for word in arguments if word not in (source, output)]
    if "-include" in words:  # Inductor names a precompiled header after its content
        at = words.index("-include") + 1
        words[at] = os.path.basename(words[at])
    variables = sorted(item for item in os.environ.items() if item[0].startswith(VARIABLES))
    # A test may have hidden some headers under an empty tmpfs.
    mounts = [line.split() for line in Path("/proc/self/mounts").read_text().splitlines()]
    hidden = sorted(mount[1] for mount in mounts if mount[2] == "tmpfs")
    # Inductor builds with -march=native, and machines may share the cache.
    cpu = Path("/proc/cpuinfo").read_text().splitlines()
    features = {line for line in cpu if line.startswith(("flags", "Features"))}
    return repr((words, variables, hidden, sorted(features), os.stat(GXX).st_mtime))


def main(cache, temporary_folder, *arguments):
    sources = [word for word in arguments if word.endswith((".cpp", ".h"))]
    is_inductors = any("C10_USING_CUSTOM_GENERATED_MACROS" in word for word in arguments)
    if not (is_inductors and sources and "-o" in arguments) or "-E" in arguments:
        os.execv(GXX, [GXX, *arguments])
    output = arguments[arguments.index("-o") + 1]
    settings = settings_of(arguments, sources[0], output)
    if temporary_folder in settings:  # it uses one test's own files, so no other can reuse it
        os.execv(GXX, [GXX, *arguments])
    key = hashlib.sha256(settings.encode() + Path(sources[0]).read_bytes())
    kept = Path(cache, key.hexdigest())
    if kept.exists():
        shutil.copy(kept, output)
        return 0
    status = subprocess.call([GXX, *arguments])
    if status == 0:
        os.replace(shutil.copy(output, f"{kept}.{os.getpid()}"), kept)
    return status


sys.exit(main(*sys.argv[1:]))
