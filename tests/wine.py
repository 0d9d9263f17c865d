"""Windows on this machine: Debian's Wine, unpacked without root, and conda-forge's Python."""

import compileall
import os
import re
import shutil
import subprocess
import sys
import unittest
import zlib
from pathlib import Path

import lab
from machine import Machine, driver_source
from packaging.requirements import Requirement

PYTHON = lab.OWN_PYTHON  # so that this interpreter can write the bytecode
TRITONS = {"3.2": "3.2.0.post21", "3.5": "3.5.1.post24", "3.8": "3.8.0.post29"}


def _unpack_wine(root):
    root.mkdir()
    packages = ("wine64", "libwine", "libz-mingw-w64")
    lab.call("apt-get", "download", "-qq", *packages, cwd=root)
    for package in root.glob("*.deb"):
        lab.call("dpkg-deb", "-x", package, root)
        package.unlink()
    # Debian's install script would put this one in place, and its wineserver names /usr.
    libraries = root / "usr/lib/x86_64-linux-gnu/wine/x86_64-windows"
    zlib = (root / "usr/x86_64-w64-mingw32/lib/zlib1.dll").read_bytes()
    (libraries / "zlib1.dll").write_bytes(
        zlib[:64] + b"Wine builtin DLL".ljust(32, b"\0") + zlib[96:]
    )
    shutil.copy(root / "usr/lib/wine/wineserver64", root / "usr/lib/wine/wineserver")


def program():
    if not (shutil.which("apt-get") and lab.MICROMAMBA):
        raise unittest.SkipTest("needs Debian or Ubuntu, and micromamba")
    return lab.kept("wine/root", _unpack_wine) / "usr/lib/wine/wine64"


def variables(prefix=None):
    def boot(folder):
        subprocess.run([program(), "wineboot", "-i"], env=variables(folder), capture_output=True)
        subprocess.run([program().with_name("wineserver"), "-w"], env=variables(folder), check=True)

    return {
        "WINEPREFIX": str(prefix or lab.kept("wine/prefix", boot)),
        "WINESERVER": str(program().with_name("wineserver")),
        "WINEDEBUG": "-all",
        "WINEDLLOVERRIDES": "mscoree,mshtml=",
        "LANG": "C.UTF-8",
        "HOME": str(lab.KEPT / "wine"),
    }


def start_server():
    """Start Wine's server and its services, and keep them for half a minute after their last use.

    Otherwise each command would start them, and they would hold its pipes open until they ended.
    """
    quietly = {"env": variables(), "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    subprocess.run([program().with_name("wineserver"), "-p30"], **quietly)  # it may be running
    subprocess.run([program(), "cmd", "/c", "exit"], check=True, **quietly)


def python():
    """The folder of a whole Python for Windows, without conda's own files."""

    def create(folder):
        create = [lab.MICROMAMBA, "create", "-y", "-p", folder, "--platform", "win-64"]
        lab.call(*create, *lab.CONDA_FORGE, f"python={PYTHON}")
        for library in folder.glob("Library/bin/*.dll"):
            if not (folder / library.name).exists():
                shutil.copy(library, folder)
        for name in ("Library", "conda-meta", "lib"):
            shutil.rmtree(folder / name, ignore_errors=True)
        # Under Wine it hangs platform.platform().
        (folder / "DLLs/_wmi.pyd").unlink(missing_ok=True)
        compileall.compile_dir(folder / "Lib", quiet=2, rx=re.compile("test"))

    return lab.kept(f"wine/python-{PYTHON}", create)


def old_runtime():
    def create(folder):
        create = [lab.MICROMAMBA, "create", "-y", "-p", folder, "--platform", "win-64", "--no-deps"]
        lab.call(*create, *lab.CONDA_FORGE, "vc14_runtime=14.29")

    return lab.kept("wine/old-runtime", create) / "msvcp140.dll"


def layer(requirement, deps=False):
    def install(folder):
        command = [
            lab.UV,
            "pip",
            "install",
            "--no-config",
            "--target",
            folder,
            *requirement.split(),
        ]
        command += ["--python-platform", "windows", "--python-version", PYTHON]
        lab.call(*command, *([] if deps else ["--no-deps"]))
        compileall.compile_dir(folder, quiet=2)

    name = "+".join(requirement.replace("==", "-").split())
    if len(name) > 80:
        name = f"{name[:60]}-{zlib.crc32(name.encode())}"
    return lab.kept(f"wine/layers-{PYTHON}/{name}", install)


def _dependencies():
    here = {"python_version": PYTHON}
    listed = map(Requirement, lab.dependencies())
    needed = (each for each in listed if not each.marker or each.marker.evaluate(here))
    return [f"{requirement.name}{requirement.specifier}" for requirement in needed]


def wheels_for_pip():
    """All that pip needs in order to build and install tcprov there."""

    def download(folder):
        command = [sys.executable, "-m", "pip", "download", "-d", folder, "--only-binary=:all:"]
        lab.call(*command, "--platform", "win_amd64", "hatchling", "colorama", *_dependencies())

    return lab.kept(f"wine/wheels-{PYTHON}", download)


def as_windows(path):
    return "Z:" + os.fspath(Path(path)).replace("/", "\\")


def _link_into(source, destination):
    same_disk = source.stat().st_dev == destination.parent.stat().st_dev
    copy = os.link if same_disk else shutil.copy2

    def copy_once(file, place):
        return None if os.path.exists(place) else copy(file, place)

    shutil.copytree(source, destination, copy_function=copy_once, dirs_exist_ok=True)


class Windows(Machine):
    """A user's PC, with a portable Python under a folder with a space and a non-ASCII letter."""

    def __init__(self, folder, index):
        folder = folder / "Comfy é"
        folder.mkdir()
        super().__init__(folder, index)
        start_server()
        self.root = folder / "python"
        self.site, self.python = self.root / "Lib/site-packages", str(self.root / "python.exe")
        self.prefix = [str(program())]
        self.env = {
            **variables(),
            "KMP_AFFINITY": "disabled",
            "TCPROV_NO_SYSTEM": "1",  # drive Z: shows this machine's own toolkit and headers
            "TCPROV_CACHE_DIR": as_windows(self.cache),
            "TCPROV_NO_PERSIST": "1",
            "TCPROV_INDEX_URL": index.url,
            "TCPROV_CONDA_CHANNEL": index.channel,
            "TRITON_CACHE_DIR": rf"C:\t\{abs(hash(folder)):x}",
        }

    def install(self, triton=None, torch=None, is_embedded=False, with_tcprov=True):
        _link_into(python(), self.root)
        layers = [layer(" ".join(_dependencies()), deps=True) if with_tcprov else layer("pip")]
        if triton:
            layers.append(layer(f"triton-windows=={TRITONS[triton]}"))
        if triton == "3.2":
            layers.append(layer("setuptools==75.1.0"))
        if torch:
            layers.append(layer(f"torch=={torch}", deps=True))
        for folder in layers:
            _link_into(folder, self.site)
        if with_tcprov:
            shutil.copytree(lab.ROOT / "src/tcprov", self.site / "tcprov")
            shutil.copy(lab.MANIFEST, self.site / "tcprov")
        if is_embedded:
            for name in ("include", "libs"):
                shutil.rmtree(self.root / name)
            name = f"python{PYTHON.replace('.', '')}._pth"
            (self.root / name).write_text(".\nLib\nDLLs\nimport site\n")

    def add_gpus(self, *gpus, cuda=13000):
        triton = layer(f"triton-windows=={TRITONS['3.8']}") / "triton"
        defines = f"#define GPUS {','.join(map(str, gpus))}\n#define VERSION {cuda}\n#define INIT\n"
        source = defines + driver_source(triton).replace("#include <unistd.h>", "")
        (self.folder / "driver.c").write_text(source)
        tcc = triton / "runtime/tcc/tcc.exe"
        self.run(tcc, "-shared", "-rdynamic", "driver.c", "-o", "python/nvcuda.dll")

    def start(self, *command, **named):
        """Wine's streams must be pipes, and Python writes to them in the system's code page."""
        return super().start(*command, stdin=subprocess.PIPE, encoding="cp1252", **named)

    def program(self, source, *arguments, **named):
        shutil.copy(lab.ROOT / "tests/witness.py", self.site)
        return super().program(source, *arguments, **named)
