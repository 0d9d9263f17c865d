"""Real packages for tests, the matrix and benchmarks. Each is downloaded once and kept.

A layer is a folder that holds one release; an environment is a venv that sees some layers.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import unittest
import venv
import zipfile
import zlib
from pathlib import Path

import filelock
import requests
import tomli

from tcprov.download import index_pages

ROOT = Path(__file__).resolve().parent.parent
KEPT = Path(os.environ.get("TCPROV_TEST_CACHE") or Path.home() / ".cache/tcprov-tests")
MANIFEST = ROOT / "manifests/manifest.json"
UV = str(Path(sys.executable).with_name("uv"))
MICROMAMBA = shutil.which("micromamba")
CONDA_FORGE = ["--override-channels", "-c", "conda-forge"]
NEED_TORCH = ("2.0.0", "2.2.0", "2.3.1")  # to be imported at all, or for tl.dot
FLASHINFER = "flashinfer-python==0.7.8"
TILELANG = (
    "tilelang==0.1.16 apache-tvm-ffi==0.1.12 z3-solver==4.15.4.0 cloudpickle ml-dtypes "
    "torch-c-dlpack-ext"
)
# What FlashInfer, DeepSpeed and vLLM import, without their gigabytes of kernels.
LIBRARIES_NEED = (
    "apache-tvm-ffi einops hjson msgpack nvidia-ml-py portalocker psutil py-cpuinfo pydantic "
    "pyzmq tabulate transformers"
)
OWN_PYTHON = "{}.{}".format(*sys.version_info)
# Taken before any test changes the environment, since downloads need the machine's own settings.
MACHINE_ENV = dict(os.environ)


def kept(name, make):
    """The path `name` under KEPT, made once by `make(path)` even when tests run side by side."""
    path = KEPT / name
    path.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(f"{path}.lock"):
        if not path.exists():
            with tempfile.TemporaryDirectory(dir=path.parent) as staging:
                make(Path(staging, path.name))
                Path(staging, path.name).rename(path)
    return path


def call(*command, **named):
    run = subprocess.run(command, env=MACHINE_ENV, capture_output=True, text=True, **named)
    assert run.returncode == 0, run.stdout[-2000:] + run.stderr[-2000:]
    return run.stdout


def program(name):
    """Return the path of a program that not every machine has, or skip the test."""
    path = shutil.which(name)
    if not path:
        raise unittest.SkipTest(f"needs {name}")
    return path


def toolkit_on_path():
    """Return the folder of the CUDA toolkit whose nvcc is on PATH, or skip the test."""
    return Path(program("nvcc")).resolve().parents[1]


def qemu():
    """Return the command that starts a program for aarch64, or skip the test."""
    if not os.path.isdir("/usr/aarch64-linux-gnu/lib"):
        raise unittest.SkipTest("needs libc6-arm64-cross")
    return [program("qemu-aarch64"), "-L", "/usr/aarch64-linux-gnu"]


def conda_tool(name, *specs):
    """Conda environments cannot be moved, so this one is made in place, and marked once whole."""
    if not MICROMAMBA:
        raise unittest.SkipTest("needs micromamba")
    prefix = KEPT / "conda" / name
    create = [MICROMAMBA, "create", "-y", "-p", prefix, *CONDA_FORGE, *specs]
    kept(
        f"conda/{name}.done",
        lambda mark: mark.write_bytes(subprocess.check_output(create, env=MACHINE_ENV)),
    )
    return prefix


def interpreter(version):
    if version == OWN_PYTHON:
        return sys.executable
    return conda_tool(f"python-{version}", f"python={version}") / "bin/python"


def _install(folder, python, *arguments):
    options = ["--no-config", "--compile-bytecode", "--python", interpreter(python)]
    call(UV, "pip", "install", *options, "--target", folder, *arguments)


def layer(requirement, deps=False, python=OWN_PYTHON):
    """With `deps`, all that the package needs but Triton, which each test chooses for itself."""

    def install(path):
        overrides = path.with_name("overrides.txt")
        overrides.write_text("triton; sys_platform == 'never'\n")
        how = ["--override", overrides] if deps else ["--no-deps"]
        _install(path, python, *how, *requirement.split())

    return kept(f"layers/{python}/{requirement.replace('==', '-').replace(' ', '+')}", install)


def dependencies():
    return tomli.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]


def floors():
    """Return tcprov's requirements, each pinned to the oldest release that it allows."""
    return [requirement.replace(">=", "==", 1) for requirement in dependencies()]


def oldest_dependencies():
    """Return a layer with tcprov's dependencies at their floors."""
    pins = [*floors(), "idna==3.4"]
    name = f"layers/{OWN_PYTHON}/oldest-{zlib.crc32(repr(pins).encode())}"
    return kept(name, lambda path: _install(path, OWN_PYTHON, *pins))


def _stripped_triton(version, python):
    """Return a layer whose libtriton.so is stripped, since Triton hashes it in every process."""

    def install(path):
        _install(path, python, "--no-deps", f"triton=={version}")
        library = path / "triton/_C/libtriton.so"
        call(program("strip"), library, "-o", path / "stripped")  # uv's cache shares the original
        (path / "stripped").replace(library)

    return kept(f"layers/{python}/triton-{version}-stripped", install)


def triton(version, python=OWN_PYTHON, as_published=False):
    """The layers that this Triton needs in order to import. Benchmarks need `as_published`."""
    if as_published:
        layers = [layer(f"triton=={version}", python=python)]
    else:
        layers = [_stripped_triton(version, python)]
    if version < "3.3":
        layers.append(layer("setuptools==75.1.0 filelock", python=python))
    if "2.2" <= version < "3":
        layers.append(layer("numpy==1.26.4", python=python))
    return layers + ([kept("layers/no-torch", _empty_torch)] if version in NEED_TORCH else [])


def _empty_torch(path):
    """Passes for a CPU-only torch, so that no real build's list of GPUs decides a Triton test."""
    (path / "torch").mkdir(parents=True)
    (path / "torch/version.py").write_text("__version__, cuda, hip = '0+cpu', None, None")
    (path / "torch/__init__.py").write_text(
        "from unittest.mock import MagicMock\n"
        "from . import version\n"
        "_C, randn = None, MagicMock()\n"
        "randn().to.return_value = MagicMock(), MagicMock()\n"
        "autograd = MagicMock(Function=type('Function', (), {'apply': None}))\n"
        "def __getattr__(name): return MagicMock()\n"
    )


def torch(version, python=OWN_PYTHON):
    numpy = "numpy==1.26.4" if version == "2.0.1" else "numpy"
    return [layer(f"torch=={version} {numpy} setuptools", deps=True, python=python)]


def release(commit):
    """Return the folder from which an earlier release of tcprov can be imported."""

    def check_out(folder):
        archive = folder.with_name("release.zip")
        if subprocess.run([program("git"), "archive", "-o", archive, commit], cwd=ROOT).returncode:
            raise unittest.SkipTest("needs the project's git history")
        shutil.unpack_archive(archive, folder)

    return kept(f"releases/{commit}", check_out) / "src"


def breakable_copy(source, destination):
    """Hard links where they can be had: files may be removed or replaced, never edited."""
    same_disk = source.stat().st_dev == destination.parent.stat().st_dev
    shutil.copytree(source, destination, copy_function=os.link if same_disk else shutil.copy2)
    return destination


def site_packages(python):
    return next(Path(python).parent.parent.glob("lib/python*/site-packages"))


def environment(folder, layers, with_tcprov=False, version=OWN_PYTHON):
    """The interpreter of a new venv."""
    if version == OWN_PYTHON:
        venv.create(folder, symlinks=True)
    else:
        subprocess.run([interpreter(version), "-m", "venv", "--without-pip", folder], check=True)
    python = Path(folder, "bin/python")
    folders = [*layers, *([ROOT / "src", site_packages(sys.executable)] if with_tcprov else [])]
    (site_packages(python) / "0-layers.pth").write_text("".join(f"{path}\n" for path in folders))
    if with_tcprov:
        add_start_up_files(site_packages(python))
    return python


def add_start_up_files(site):
    """Copy the files that tcprov's wheel puts at the top of site-packages."""
    build = tomli.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]
    for source, name in build["targets"]["wheel"]["force-include"].items():
        if "/" not in name:
            shutil.copy(ROOT / source, site / name)


def tool(name, version="", machine="x86_64"):
    """The manifest's last entry that matches."""
    tools = json.loads(MANIFEST.read_text())["tools"]
    matching = [t for t in tools if (t["name"], t["machine"]) == (name, machine)]
    return [t for t in matching if f"{t['version']}.".startswith(f"{version}.".lstrip("."))][-1]


def _get(url):
    response = requests.get(url, stream=True, timeout=300)
    response.raise_for_status()
    return response


def _save(url, path):
    with _get(url) as response, path.open("wb") as file:
        file.writelines(response.iter_content(1 << 20))


def wheel(filename):
    """A wheel that the manifest names, from the machine's own package index."""
    package = filename.split("-")[0].replace("_", "-")

    def download(path):
        index = MACHINE_ENV.get("PIP_INDEX_URL") or index_pages.default_index()
        page = _get(f"{index.rstrip('/')}/{package}/")
        links = index_pages.links(page.url, page.content, page.headers["Content-Type"])
        _save(links[filename], path)

    return kept(f"wheels/{filename}", download)


def conda_package(path):
    """A package that the manifest names, such as noarch/NAME.conda, from conda-forge."""

    def download(destination):
        from tcprov.download.conda import default_channel

        _save(f"{default_channel()}/{path}", destination)

    return kept(f"wheels/{path.rsplit('/', 1)[-1]}", download)


def wheels_of(name, version="", machine="x86_64"):
    return [wheel(part["file"]) for part in tool(name, version, machine)["options"][0]]


def ptxas(version):
    """A real ptxas in a toolkit-like folder, unpacked without tcprov."""

    def unpack(folder):
        [path] = wheels_of("ptxas", version)
        (folder / "bin").mkdir(parents=True)
        with zipfile.ZipFile(path) as archive:
            [member] = [name for name in archive.namelist() if name.endswith("/bin/ptxas")]
            (folder / "bin/ptxas").write_bytes(archive.read(member))
        (folder / "bin/ptxas").chmod(0o755)

    return kept(f"toolkits/{tool('ptxas', version)['version']}", unpack) / "bin/ptxas"


def nvdisasm():
    """Return NVIDIA's newest disassembler. Triton's own does not know every GPU."""
    return layer("nvidia-cuda-nvdisasm==13.5.37") / "nvidia/cu13/bin/nvdisasm"


def version_of(ptxas_path):
    text = subprocess.check_output([ptxas_path, "--version"], text=True)
    return re.search(r"V(\d+\.\d+\.\d+)", text)[1]


def witness(python, gpu, env, *kernels):
    """The version of the ptxas with which witness.py compiled, or None if it failed."""
    command = [python, ROOT / "tests/witness.py", str(gpu), *kernels]
    run = subprocess.run(command, env=env, capture_output=True, text=True, errors="replace")
    return version_of(run.stdout.splitlines()[-1]) if run.returncode == 0 else None


def _debians_mirror():
    ask = ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"]
    return subprocess.check_output(ask, text=True).split()[0]


def newest_glibc_headers():
    """The include folder of Debian unstable's libc6-dev, from this machine's own mirror."""

    def fetch(folder):
        (folder / "lists/partial").mkdir(parents=True)
        (folder / "sources.list").write_text(f"deb [trusted=yes] {_debians_mirror()} sid main\n")
        places = {"Etc::SourceList": "sources.list", "Etc::SourceParts": "none", "Cache": ""}
        places["State::Lists"] = "lists"
        apt = ["apt-get", "-qq", *(f"-oDir::{k}={folder}/{v}" for k, v in places.items())]
        for action in (["update"], ["download", "libc6-dev/sid"]):
            subprocess.run([*apt, *action], cwd=folder, check=True, env=MACHINE_ENV)
        subprocess.run(["dpkg-deb", "-x", *folder.glob("*.deb"), folder], check=True)

    if not shutil.which("apt-get"):
        raise unittest.SkipTest("needs Debian")
    return kept("glibc-of-sid", fetch) / "usr/include"


def slim_debian():
    """A root with Python, and with no compiler or headers."""

    def bootstrap(root):
        command = ["debootstrap", "--variant=minbase", "--include=python3,python3-venv"]
        command += ["bookworm", root, _debians_mirror()]
        subprocess.run(command, check=True, env=MACHINE_ENV, stdout=subprocess.DEVNULL)

    if not (shutil.which("debootstrap") and shutil.which("bwrap")) or os.getuid():
        raise unittest.SkipTest("needs root, debootstrap and bubblewrap")
    return kept("slim-debian", bootstrap)
