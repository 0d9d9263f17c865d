"""Regenerate manifest.json from rules.json, nvidia-redist.tsv, the package index and conda-forge.

Run it on x86_64 Linux, with micromamba on PATH: it starts each ptxas to read its targets.
Packages are kept in --keep.
"""

from __future__ import annotations

import argparse
import csv
import hashlib
import json
import os
import re
import struct
import subprocess
import tempfile
import zipfile
from collections import defaultdict
from pathlib import Path
from typing import Any

from conda_package_streaming.package_streaming import stream_conda_component
from packaging.version import Version
from unearth import Link, PackageFinder

HERE = Path(__file__).parent
MACHINES = ("x86_64", "aarch64")
PTXAS_PACKAGES = ("nvidia-cuda-nvcc-cu11", "nvidia-cuda-nvcc-cu12", "nvidia-cuda-nvcc")
NVCC_PACKAGES = (
    "nvidia-cuda-nvcc",
    "nvidia-nvvm",
    "nvidia-cuda-crt",
    "nvidia-cuda-runtime",
    "nvidia-cuda-cccl",
)
ZIG_VERSION = Version("0.17.1")
CUDA_HEADERS = ("nvidia-cuda-runtime-cu12", Version("12.9.79"))
CONDA_PLATFORMS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}
# g++ 13 has the C++20 that torch needs, and nvcc takes it from 12.4 on. Its libc is torch's oldest.
GXX_SPECS = ("gxx_impl_{}=13", "sysroot_{}=2.28")
GXX_NEEDS_NOT = ("tzdata", "libsanitizer", "libstdcxx", "_openmp_mutex")
COMPAT_DRIVERS = {"575.57.08": "12.9", "590.48.01": "13.1", "595.45.04": "13.2"}
PYTHONS = {
    "python-headers": [f"3.{minor}" for minor in range(8, 16)],
    "nogil-headers": ["3.13", "3.14"],
}
ARCHIVE_MACHINES = {"linux-x86_64": "x86_64", "linux-sbsa": "aarch64", "linux-aarch64": "jetson"}
# The archives' listings are not published, so their unpacked size is a generous bound.
ARCHIVE_EXPANSION = 25

Json = dict[str, Any]
Key = tuple[str, str, Version]


class Index:
    def __init__(self, keep: Path) -> None:
        self.finder = PackageFinder(ignore_compatibility=True)
        self.keep = keep
        keep.mkdir(parents=True, exist_ok=True)

    def wheels(self, package: str, machine: str) -> list[tuple[Version, Link]]:
        """Real Linux releases: no placeholder, release candidate or yanked file."""
        found = [
            (Version(str(candidate.version)), candidate.link)
            for candidate in self.finder.find_all_packages(package)
            if re.search(rf"manylinux\w*_{machine}\b.*\.whl$", candidate.link.filename)
        ]
        final = [(version, link) for version, link in found if not version.is_prerelease]
        return sorted(final, key=lambda pair: (pair[0], pair[1].filename))

    def fetch(self, link: Link) -> Path:
        path = self.keep / link.filename
        if not path.exists():
            print("fetching", link.filename, flush=True)
            response = self.finder.session.get(link.url_without_fragment)
            response.raise_for_status()
            path.write_bytes(response.content)
        if sha256(path.read_bytes()) not in (link.hash_option or {})["sha256"]:
            raise SystemExit(f"{path} does not have the hash that the index gives")
        return path


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def describe_wheel(package: str, path: Path) -> Json:
    data = path.read_bytes()
    with zipfile.ZipFile(path) as wheel:
        unpacked = sum(info.file_size for info in wheel.infolist())
    return {
        "package": package,
        "file": path.name,
        "size": len(data),
        "sha256": sha256(data),
        "unpacked": unpacked,
    }


def describe_member(path: Path, pattern: str, name: str) -> Json:
    """Where a member's deflate stream lies in the wheel, so that one range request gets it."""
    with zipfile.ZipFile(path) as wheel, path.open("rb") as raw:
        (info,) = [info for info in wheel.infolist() if re.search(pattern, info.filename)]
        if info.compress_type != zipfile.ZIP_DEFLATED:
            raise SystemExit(f"{info.filename} in {path.name} is not deflated")
        raw.seek(info.header_offset + 26)
        name_length, extra_length = struct.unpack("<HH", raw.read(4))
        return {
            "name": name,
            "path": info.filename,
            "offset": info.header_offset + 30 + name_length + extra_length,
            "packed": info.compress_size,
            "size": info.file_size,
            "sha256": sha256(wheel.read(info)),
        }


def read_targets(path: Path, member: str) -> list[str]:
    with zipfile.ZipFile(path) as wheel, tempfile.TemporaryDirectory() as folder:
        ptxas = Path(wheel.extract(member, folder))
        ptxas.chmod(0o755)
        text = subprocess.check_output([ptxas, "--help"], text=True)
    targets = set(re.findall(r"'(sm_\d+[a-z]?)'", text))
    return sorted(targets, key=lambda target: (int(re.sub(r"\D", "", target)), target))


def cuda_minor(version: Version) -> tuple[int, ...]:
    # From CUDA 13.3, CCCL is numbered 13.3.N.x.y, where N is the CUDA minor.
    return (version.major, version.micro) if len(version.release) == 5 else version.release[:2]


def add_wheels(index: Index, options: dict[Key, list[Any]], targets: Json) -> None:
    for machine in MACHINES:
        for package in PTXAS_PACKAGES:
            for version, link in index.wheels(package, machine):
                path = index.fetch(link)
                ptxas = describe_member(path, r"/bin/ptxas$", "bin/ptxas")
                licence = describe_member(path, r"(?i)dist-info/.*license[^/]*$", "LICENSE")
                wheel = {**describe_wheel(package, path), "members": [ptxas, licence]}
                options["ptxas", machine, version].append([wheel])
                if machine == "x86_64":
                    targets[str(version)] = read_targets(path, ptxas["path"])

        last_patch = {
            package: {cuda_minor(pair[0]): pair for pair in index.wheels(package, machine)}
            for package in NVCC_PACKAGES
        }
        for minor, (version, _) in last_patch["nvidia-cuda-nvcc"].items():
            parts = [
                describe_wheel(package, index.fetch(releases[minor][1]))
                for package, releases in last_patch.items()
            ]
            options["nvcc", machine, version].append(parts)

        zig = dict(index.wheels("ziglang", machine))[ZIG_VERSION]
        options["cc", machine, ZIG_VERSION].append([describe_wheel("ziglang", index.fetch(zig))])

        package, version = CUDA_HEADERS
        path = index.fetch(dict(index.wheels(package, machine))[version])
        header = describe_member(path, r"/include/cuda\.h$", "include/cuda.h")
        licence = describe_member(path, r"(?i)dist-info/.*license[^/]*$", "LICENSE")
        wheel = {**describe_wheel(package, path), "members": [header, licence]}
        options["cuda-headers", machine, version].append([wheel])


def micromamba(platform: str, *arguments: str) -> Any:
    command = ["micromamba", *arguments, "--json", "--platform", platform]
    command += ["--override-channels", "-c", "conda-forge"]
    env = {**os.environ, "CONDA_OVERRIDE_GLIBC": "2.28"}
    return json.loads(subprocess.check_output(command, env=env))


def describe_conda_package(index: Index, record: Json) -> Json:
    path = index.fetch(Link(f"{record['url']}#sha256={record['sha256']}"))
    return {
        "package": record["name"],
        "file": f"{record['subdir']}/{record['fn']}",
        "size": path.stat().st_size,
        "sha256": record["sha256"],
        "unpacked": sum(member.size for _, member in stream_conda_component(path)),
    }


def add_conda_packages(index: Index, options: dict[Key, list[Any]]) -> None:
    for machine, platform in CONDA_PLATFORMS.items():
        specs = [spec.format(platform) for spec in GXX_SPECS]
        with tempfile.TemporaryDirectory() as folder:
            plan = micromamba(platform, "create", "--dry-run", "-y", "-p", f"{folder}/x", *specs)
        records = [r for r in plan["actions"]["LINK"] if r["name"] not in GXX_NEEDS_NOT]
        records.sort(key=lambda record: record["name"])
        (version,) = [r["version"] for r in records if r["name"].startswith("gxx_impl")]
        packages = [describe_conda_package(index, record) for record in records]
        options["c++", machine, Version(version)].append(packages)

        drivers = micromamba(platform, "search", "cuda-compat-impl")["result"]["pkgs"]
        for record in drivers:
            cuda = COMPAT_DRIVERS.get(record["version"])
            if cuda and record["subdir"] == platform:
                options["driver", machine, Version(cuda)] = [
                    [describe_conda_package(index, record)]
                ]

        pythons = micromamba(platform, "search", "python")["result"]["pkgs"]
        for name, minors in PYTHONS.items():
            ending = r"_cp\d+t\.conda" if name == "nogil-headers" else r"_(cpython|cp\d+)\.conda"
            for minor in minors:
                pattern = rf"python-{re.escape(minor)}\.\d+-h\w+{ending}"
                builds = [record for record in pythons if re.fullmatch(pattern, record["fn"])]
                if builds:
                    last = max(builds, key=lambda r: (Version(r["version"]), r["build_number"]))
                    package = describe_conda_package(index, last)
                    options[name, machine, Version(last["version"])].append([package])


def add_archives(options: dict[Key, list[Any]]) -> None:
    kits: dict[tuple[str, tuple[int, ...]], list[Json]] = defaultdict(list)
    with (HERE / "nvidia-redist.tsv").open() as table:
        for row in csv.DictReader(table, delimiter="\t"):
            kits[ARCHIVE_MACHINES[row["platform"]], cuda_minor(Version(row["version"]))].append(row)
    for (machine, _), rows in kits.items():
        archives = {
            row["component"]: {
                "file": row["relative_path"],
                "size": int(row["size"]),
                "sha256": row["sha256"],
                "unpacked": int(row["size"]) * ARCHIVE_EXPANSION,
            }
            for row in rows
        }
        (version,) = [Version(row["version"]) for row in rows if row["component"] == "cuda_nvcc"]
        options["ptxas", machine, version].append([archives["cuda_nvcc"]])
        options["nvcc", machine, version].append(list(archives.values()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, required=True, help="folder for downloaded wheels")
    options: dict[Key, list[Any]] = defaultdict(list)
    targets: Json = {}
    index = Index(parser.parse_args().keep)
    add_wheels(index, options, targets)
    add_conda_packages(index, options)
    add_archives(options)

    tools = []
    for (name, machine, version), ways in sorted(options.items()):
        tool: Json = {"name": name, "machine": machine, "version": str(version)}
        if name == "ptxas":
            # A release with no x86_64 wheel to start takes the targets of the next one that has.
            nearest = min(known for known in map(Version, targets) if known >= version)
            tool["targets"] = targets[str(nearest)]
        tools.append({**tool, "options": ways})

    sections = {**json.loads((HERE / "rules.json").read_text()), "tools": tools}
    # One record a line, so that a refresh is a small diff.
    body = ",\n".join(
        f'"{name}": [\n' + ",\n".join(json.dumps(record) for record in records) + "\n]"
        for name, records in sections.items()
    )
    (HERE / "manifest.json").write_text('{"format": 1,\n' + body + "}\n")


if __name__ == "__main__":
    main()
