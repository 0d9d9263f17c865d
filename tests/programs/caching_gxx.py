"""Run the system's g++, but build each of Inductor's sources only once for all tests.

    python caching_gxx.py CACHE_FOLDER G++_ARGUMENT...

Every test starts with empty caches, so that it meets the faults which it sets up. Most tests then
build the same few kernels, and each takes g++ several seconds. Only builds that succeed are kept.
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


def key_of(arguments, source, output):
    """Return a name for this build that does not depend on the test's own folder."""
    words = [word for word in arguments if word not in (source, output)]
    if "-include" in words:  # Inductor names a precompiled header after its content
        at = words.index("-include") + 1
        words[at] = os.path.basename(words[at])
    variables = sorted(item for item in os.environ.items() if item[0].startswith(VARIABLES))
    mounts = Path("/proc/self/mountinfo").read_bytes()  # a test may have hidden some headers
    inputs = (words, variables, mounts, Path(source).read_bytes())
    return hashlib.sha256(repr(inputs).encode()).hexdigest()


def main(cache, *arguments):
    sources = [word for word in arguments if word.endswith((".cpp", ".h"))]
    is_inductors = any("C10_USING_CUSTOM_GENERATED_MACROS" in word for word in arguments)
    if not (is_inductors and sources and "-o" in arguments) or "-E" in arguments:
        os.execv(GXX, [GXX, *arguments])
    output = arguments[arguments.index("-o") + 1]
    kept = Path(cache, key_of(arguments, sources[0], output))
    if kept.exists():
        shutil.copy(kept, output)
        return 0
    status = subprocess.call([GXX, *arguments])
    if status == 0:
        os.replace(shutil.copy(output, f"{kept}.{os.getpid()}"), kept)
    return status


sys.exit(main(*sys.argv[1:]))
