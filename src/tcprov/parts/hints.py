"""The command that installs a missing part, on each kind of Linux."""

from __future__ import annotations

_COMMANDS = {
    "debian": ("apt-get install", "gcc libc6-dev", "g++", "libpython{version}-dev"),
    "fedora": ("dnf install", "gcc glibc-devel", "gcc-c++", "python{version}-devel"),
    "rhel": ("dnf install", "gcc glibc-devel", "gcc-c++", "python{version}-devel"),
    "suse": ("zypper install", "gcc glibc-devel", "gcc-c++", "python{digits}-devel"),
    "alpine": ("apk add", "gcc musl-dev", "g++", "python3-dev"),
    "arch": ("pacman -S", "gcc", "gcc", "python"),
    None: ("conda install", "c-compiler", "cxx-compiler", "python={version}"),
}
_PARTS = ("c", "c++", "headers")


def install_command(part: str, family: str | None, version: str = "") -> str:
    command, *packages = _COMMANDS[family]
    package = packages[_PARTS.index(part)].format(version=version, digits=version.replace(".", ""))
    return f"{command} {package}"
