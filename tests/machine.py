"""A user's machine for one test: a home, an environment, and tcprov as a real process."""

import hashlib
import io
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
import textwrap
import unittest
from pathlib import Path

import lab

from tcprov.explain import explain

TCPROV = [sys.executable, "-m", "tcprov"]
SYSTEM_PATH = "/usr/bin:/bin"
# Spares Inductor half a minute of trial builds on the CPU.
QUICKER = {"TORCHINDUCTOR_VEC_ISA_OK": "1", "TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS": "0"}
# What every first launch does before any kernel: build Triton's C module, and load it.
BUILD = "from triton.backends.nvidia.driver import CudaUtils; CudaUtils()"


def _heed_signals():
    """Undo the ignoring of these signals, which tests inherit in the background or under nohup."""
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


# For Machine.start: the process has no terminal, and heeds SIGINT and SIGHUP.
INTERRUPTIBLE = {"start_new_session": True, "preexec_fn": _heed_signals}
# See Machine.patching. Probes are left as they are.
_RUN_PATCH = "import os; os.getenv('TCPROV_PROBE_CHANNEL') or exec(os.getenv('TEST_PATCH', ''), {})"
_SHARED_PROBES = ("try_torch.py", "try_kernels.py", "try_cuda_utils.py")
_NO_GARBAGE_COLLECTION = (
    "import atexit, gc; gc.disable(); gc.collect = lambda *_: 0; atexit.register(gc.freeze)"
)
_LIBCUDA = r"""
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
static const int gpus[] = {GPUS};
#define ONLY getenv("CUDA_VISIBLE_DEVICES")
int cuInit(int flags) {
  INIT;
  return ONLY && !*ONLY ? 100 : 0;
}
int cuDriverGetVersion(int *v) { *v = VERSION; return 0; }
int cuDeviceGetCount(int *n) { *n = ONLY ? 1 : sizeof gpus / 4; return 0; }
int cuDeviceGet(int *d, int n) { *d = ONLY ? atoi(ONLY) : n; return 0; }
int cuDeviceGetName(char *s, int n, int d) { snprintf(s, n, "Model %d", gpus[d]); return 0; }
int cuDeviceGetAttribute(int *v, int a, int d) {
  *v = a == 75 ? gpus[d] / 10 : a == 76 ? gpus[d] % 10 : 0;
  return 0;
}
"""
# Passes for running the one PTX kernel by which a driver is judged, and refuses every cubin.
_RUNS_PTX = r"""
int cuDevicePrimaryCtxRetain() { return 0; }
int cuCtxSetCurrent() { return 0; }
int cuModuleLoadData(void *module, const char *image) { return *image == '.' ? 0 : 801; }
int cuModuleGetFunction() { return 0; }
int cuFuncSetAttribute() { return 0; }
int cuMemAlloc_v2() { return 0; }
int cuMemcpyHtoD_v2() { return 0; }
int cuLaunchKernel() { return 0; }
int cuCtxSynchronize() { return 0; }
int cuMemcpyDtoH_v2(int *result) { *result = 42; return 0; }
"""


def driver_source(triton, runs_ptx=False):
    """It has every function of this Triton's cuda.h, and needs GPUS, VERSION and INIT defined."""
    header = triton / "backends/nvidia/include/cuda.h"
    names = set(re.findall(r"CUDAAPI (cu\w+)\(", header.read_text()))
    others = {name + end for name in names for end in ("", "_v2")}
    own = _LIBCUDA + _RUNS_PTX if runs_ptx else _LIBCUDA
    others -= set(re.findall(r"int (cu\w+)\(", own))
    return own + "".join(f"int {name}() {{ return 801; }}\n" for name in sorted(others))


def codes(report, severity=None):
    return [f["code"] for f in report["findings"] if severity in (None, f["severity"])]


def causes(log):
    """Return the codes that `tcprov explain` gives for this output."""
    found = explain(io.BytesIO(log.encode(errors="replace")))
    return [cause.signature.code for cause in found.causes]


def finding(report, code):
    [match] = [f for f in report["findings"] if f["code"] == code]
    return f"{match['message']} {match['hint'] or ''}"


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def ptxas_failing_on(kernel, path, real):
    """Write a ptxas that refuses each kernel with that in its name, and otherwise runs `real`."""
    is_refused = f'grep -qs -- "entry.*{kernel}" "$word"'
    refusal = f'{is_refused} && echo "ptxas fatal   : no luck" >&2 && exit 255'
    return script(path, f'for word; do {refusal}; done\nexec {real} "$@"')


def files_under(folder):
    return sorted(path for path in Path(folder).rglob("*") if not path.is_dir())


def cured(machine, code, error, build=BUILD, cause=None):
    """First the real failure, then the same program after activate().

    `explain` must find `cause` in the failure, which by default is the repair's code. Pass False
    where a stand-in's made-up words take the place of a real error.
    """
    expected = code if cause is None else cause
    assert error in machine.program(build, code=1, fails_with=expected).stderr
    run = machine.program(f"import tcprov; tcprov.activate(strict=True)\n{build}")
    report = machine.ensure()
    assert report["status"] == "repaired" and code in codes(report, "fixed"), run.stderr
    return report


def hide_headers(machine, python):
    ask = "import sysconfig; print(sysconfig.get_paths('posix_prefix')['include'])"
    include = Path(machine.run(python, "-c", ask).stdout.strip())
    if include.exists():
        machine.mount(include, "ro")
    return include


def needs_compilers():
    """Skip the test unless the tools that Triton and Inductor build with are installed."""
    if not all(shutil.which(name, path=SYSTEM_PATH) for name in ("gcc", "g++", "openssl")):
        raise unittest.SkipTest("needs gcc, g++ and openssl in /usr/bin")
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        raise unittest.SkipTest("needs Python's headers")


class Machine:
    def __init__(self, folder, index, gxx=Path("/usr/bin/g++"), shared_results=None):
        self.folder, self.index = folder, index
        self.shared_results = shared_results  # see programs/shared_smoke_tests.py
        self.gxx = gxx  # the one that Inductor finds
        self.path_with_gxx = f"{gxx.parent}:{SYSTEM_PATH}"
        self.home, self.cache = folder / "home", folder / "cache"
        self.home.mkdir()
        (folder / "tmp").mkdir()
        self.python = sys.executable
        self.prefix = []  # a command that every process is started through
        self._started = []
        self.env = {
            "PATH": SYSTEM_PATH,
            "HOME": str(self.home),
            "TMPDIR": str(folder / "tmp"),
            "TCPROV_CACHE_DIR": str(self.cache),
            "TCPROV_INDEX_URL": index.url,
            "TCPROV_NO_SYSTEM": "1",
            # Most tests go on to see a program fail without tcprov, which the hook would prevent.
            "TCPROV_NO_PERSIST": "1",
        }

    def install(self, triton=None, torch=None, breakable=False, name="env", python=lab.OWN_PYTHON):
        """Make the served environment, with tcprov in it; returns Triton's folder."""
        needs_compilers()
        if torch and self.env["PATH"] == SYSTEM_PATH:
            self.env["PATH"] = self.path_with_gxx
        layers = lab.triton(triton, python) if triton else []
        layers[1:1] = lab.torch(torch, python) if torch else []
        if breakable:
            layers[0] = lab.breakable_copy(layers[0], self.folder / f"{name}-triton")
        self.use_layers(layers, name=name, python=python, has_torch=bool(torch))
        return layers[0] / "triton" if triton else None

    def use_layers(
        self, layers, with_tcprov=True, name="env", python=lab.OWN_PYTHON, has_torch=True
    ):
        """Make the served environment from these layers."""
        self.python = str(lab.environment(self.folder / name, layers, with_tcprov, python))
        (lab.site_packages(self.python) / "2-patch.pth").write_text(_RUN_PATCH)
        # Collecting garbage slows the import of Triton and torch, and the exit after it.
        (lab.site_packages(self.python) / "1-garbage.pth").write_text(_NO_GARBAGE_COLLECTION)
        if has_torch:
            # Inductor's workers import torch once more, so only their own tests start them.
            self.env.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
        if self.shared_results:
            self._share_smoke_tests()

    def install_wheel(self, wheel, layers):
        """Make an active environment with tcprov installed as a user has it, and no opt-out."""
        needs_compilers()
        self.use_layers([*layers, lab.oldest_dependencies()], with_tcprov=False)
        # The files are copied, since some tests change them, and a link would change uv's cache.
        options = ("--no-deps", "--link-mode", "copy", "--python", self.python)
        lab.call(lab.UV, "pip", "install", *options, wheel)
        self.env.update(PATH=f"{Path(self.python).parent}:{self.path_with_gxx}")
        del self.env["TCPROV_NO_PERSIST"]

    def _share_smoke_tests(self):
        site = lab.site_packages(self.python)
        shutil.copy(lab.ROOT / "tests/programs/shared_smoke_tests.py", site)
        folders = f"{str(self.shared_results)!r}, {str(self.folder)!r}"
        share = f"__import__('shared_smoke_tests').share({folders})"
        line = f"import sys; sys.argv[0].endswith({_SHARED_PROBES}) and {share}"
        (site / "3-share.pth").write_text(line)

    def use_debians_python(self):
        """With the layers that are installed now. It has a sitecustomize, and may lack headers."""
        debians = "/usr/bin/python3"
        ask = "import sys; print(*sys.version_info[:2], sep='.')"
        version = shutil.which("apt-get") and self.run(debians, "-c", ask).stdout.strip()
        if version != lab.OWN_PYTHON:
            raise unittest.SkipTest(
                "needs a Debian whose Python is the version that runs the tests"
            )
        site = lab.site_packages(self.python)
        settings = [site / "0-layers.pth", site / "1-garbage.pth"]
        self.run(debians, "-m", "venv", "--without-pip", "debian")
        self.python = str(self.folder / "debian/bin/python")
        for file in settings:
            shutil.copy(file, lab.site_packages(self.python))
        lab.add_start_up_files(lab.site_packages(self.python))

    def patching(self, source):
        """Return variables under which the program and tcprov's child first run this source."""
        return {"TEST_PATCH": textwrap.dedent(source)}

    def target(self, arch, driver):
        self.env.update(TCPROV_ARCH=str(arch), TCPROV_DRIVER_CUDA=driver)

    def add_gpus(
        self,
        *gpus,
        cuda=13000,
        init="",
        link_name=True,
        on_path=True,
        name="driver",
        triton=None,
        runs_ptx=False,
    ):
        """A stand-in for the driver, which answers questions and runs nothing."""
        source = driver_source(triton or lab.triton("3.6.0")[0] / "triton", runs_ptx)
        folder = self.folder / name
        folder.mkdir()
        values = {"GPUS": ",".join(map(str, gpus)), "VERSION": cuda, "INIT": init}
        command = ["gcc", "-shared", "-fPIC", "-xc", "-", "-Wl,-soname,libcuda.so.1"]
        command += [f"-D{name}={value}" for name, value in values.items()]
        digest = hashlib.sha256(repr((command, source)).encode()).hexdigest()
        built = lab.kept(f"drivers/{digest}", lambda to: lab.call(*command, "-o", to, input=source))
        shutil.copy(built, folder / "libcuda.so.1")
        if link_name:
            (folder / "libcuda.so").symlink_to("libcuda.so.1")
        if on_path:
            self.env["LD_LIBRARY_PATH"] = str(folder)
        return folder

    def mount(self, folder, options):
        """Every later process sees an empty tmpfs with these options there."""
        folder.mkdir(parents=True, exist_ok=True)
        mount = f'{shutil.which("mount")} -t tmpfs -o {options} tmpfs "$0" && exec "$@"'
        self.prefix += [shutil.which("unshare"), "-rm", "/bin/sh", "-c", mount, str(folder)]

    def environment(self, changes):
        merged = {**self.env, **changes}
        return {name: str(value) for name, value in merged.items() if value is not None}

    def start(self, *command, env=None, **named):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "cwd": self.folder, **named}
        argv = [*self.prefix, *map(os.fspath, command)]
        process = subprocess.Popen(argv, env=self.environment(env or {}), text=True, **pipes)
        self._started.append(process)
        return process

    def kill_processes(self):
        """Kill the processes that are still running, as they are after a test has timed out."""
        for process in self._started:
            process.kill()

    def run(self, *command, env=None, code=0, fails_with=None, **named):
        """`fails_with` is the cause that `tcprov explain` must find in a failed run's output."""
        code = 1 if fails_with else code
        process = self.start(*command, env=env, **named)
        out, err = process.communicate(timeout=900)
        assert code is None or process.returncode == code, out[-3000:] + err[-5000:]
        assert not fails_with or causes(out + err) == [fails_with], (causes(out + err), err[-3000:])
        return subprocess.CompletedProcess(command, process.returncode, out, err)

    def tcprov(self, *arguments, **named):
        run = self.run(self.python, "-m", "tcprov", *arguments, **named)
        assert "Traceback" not in run.stderr or arguments[0] == "run", run.stderr
        return run

    def ensure(self, *arguments, command="ensure", code=None, **named):
        run = self.tcprov(command, "--json", *arguments, code=code, **named)
        assert run.stdout, run.stderr
        report = json.loads(run.stdout)
        assert "check-crashed" not in codes(report), report
        if code is None and command == "ensure":
            assert run.returncode == (report["status"] == "unusable")
        return {**report, "is_cold": "Testing the compiler toolchain" in run.stderr}

    def program(self, source, *arguments, **named):
        """Run Python source from a file, as Triton's kernels must be, beside the witness."""
        path = self.folder / "program.py"
        path.write_text(textwrap.dedent(source))
        shutil.copy(lab.ROOT / "tests/witness.py", self.folder)
        return self.run(self.python, path, *arguments, **named)

    def witness(self, gpu, report=None, *kernels):
        return lab.witness(
            self.python, gpu, self.environment(report["env"] if report else {}), *kernels
        )
