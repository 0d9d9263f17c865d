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
from typing import Any, NamedTuple
from urllib.parse import urljoin

import requests
from conda_package_streaming.package_streaming import stream_conda_component
from packaging.version import Version

from tcprov import manifest
from tcprov.download.index_pages import JSON_TYPE, default_index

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
NINJA_VERSION = Version("1.13.2")
# Each serves its whole CUDA major, and is listed under the CUDA release that it came with.
CURAND = {"12.8": ("nvidia-curand-cu12", "10.3.9.90"), "13.2": ("nvidia-curand", "10.4.2.66")}
PROFILER_API = {
    "12.9": ("nvidia-cuda-profiler-api-cu12", "12.9.79"),
    "13.0": ("nvidia-cuda-profiler-api", "13.0.85"),
}
DISASSEMBLERS = ("cuobjdump", "nvdisasm")
DISASSEMBLER_WHEELS, DISASSEMBLER_CONDA = Version("13.5.37"), "12.9"
CONDA_NVCC = ("12.1", "12.2", "12.4", "12.6", "12.8", "12.9")
CONDA_NVCC_NEEDS_NOT = r"cuda-(version|cudart|cudart-dev|cudart-static)"  # these hold only links
LIBRARY_HEADERS = ("libcublas-dev", "libcusolver-dev", "libcusparse-dev")
CONDA_PLATFORMS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}
# g++ 13 has the C++20 that torch needs, and nvcc takes it from 12.4 on. Its libc is torch's oldest.
GXX_SPECS = ("gxx_impl_{}=13", "sysroot_{}=2.28")
GXX_NEEDS_NOT = ("tzdata", "libsanitizer", "libstdcxx", "_openmp_mutex")
COMPAT_DRIVERS = {"575.57.08": "12.9", "590.48.01": "13.1", "595.45.04": "13.2"}
# NVML's numbers for the brands of GPU. Those from 7 to 11 are kinds of virtual GPU.
BRANDS = {
    **{1: "quadro", 2: "tesla", 3: "nvs", 4: "grid", 5: "geforce", 6: "titan"},
    **dict.fromkeys(range(7, 12), "virtual"),
    **{12: "quadro", 13: "rtx", 14: "nvidia", 15: "geforce", 16: "titan"},
}
PYTHONS = {
    "python-headers": [f"3.{minor}" for minor in range(8, 16)],
    "nogil-headers": ["3.13", "3.14"],
}
ARCHIVE_MACHINES = {"linux-x86_64": "x86_64", "linux-sbsa": "aarch64", "linux-aarch64": "jetson"}
# The archives' listings are not published, so their unpacked size is a generous bound.
ARCHIVE_EXPANSION = 25

Json = dict[str, Any]
Key = tuple[str, str, Version]


class Link(NamedTuple):
    filename: str
    url: str
    sha256: str


def get(url: str, accept: str = "*/*") -> requests.Response:
    response = requests.get(url, headers={"Accept": accept}, timeout=60)
    response.raise_for_status()
    return response


def newest_builds(links: list[Link]) -> list[tuple[Version, Link]]:
    """Return each final release's plain number with its newest wheel, oldest release first.

    A manifest's versions are plain numbers, as a tool's `--version` prints them. So a wheel that
    was published again, such as 13.5.79.post1, stands for the release 13.5.79.
    """
    found = sorted((Version(link.filename.split("-")[1]), link) for link in links)
    final = {Version(v.base_version): link for v, link in found if not v.is_prerelease}
    return sorted(final.items())


class Index:
    def __init__(self, keep: Path) -> None:
        self.keep = keep
        keep.mkdir(parents=True, exist_ok=True)

    def wheels(self, package: str, machine: str) -> list[tuple[Version, Link]]:
        """Return the real releases, oldest first: no placeholder, candidate or yanked file."""
        tag = "win_amd64" if machine == "windows" else rf"manylinux\w*_{machine}"
        page = get(f"{default_index()}/{package}/", JSON_TYPE)
        links = [
            Link(file["filename"], urljoin(page.url, file["url"]), file["hashes"]["sha256"])
            for file in page.json()["files"]
            if re.search(rf"{tag}\b.*\.whl$", file["filename"]) and not file.get("yanked")
        ]
        return newest_builds(links)

    def fetch(self, link: Link) -> Path:
        path = self.keep / link.filename
        if not path.exists():
            print("fetching", link.filename, flush=True)
            path.write_bytes(get(link.url).content)
        if sha256(path.read_bytes()) != link.sha256:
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


def add_ptxas(index: Index, options: dict[Key, list[Any]], targets: Json) -> None:
    for machine in (*MACHINES, "windows"):
        program = "bin/ptxas.exe" if machine == "windows" else "bin/ptxas"
        for package in PTXAS_PACKAGES:
            for version, link in index.wheels(package, machine):
                path = index.fetch(link)
                wheel = describe_members(package, path, {f"/{program}$": program})
                options["ptxas", machine, version].append([wheel])
                if machine == "x86_64":
                    targets[str(version)] = read_targets(path, wheel["members"][0]["path"])


def add_wheels(index: Index, options: dict[Key, list[Any]]) -> None:
    for machine in MACHINES:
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
        wheel = describe_members(package, path, {r"/include/cuda\.h$": "include/cuda.h"})
        options["cuda-headers", machine, version].append([wheel])


def describe_members(package: str, path: Path, names: dict[str, str]) -> Json:
    """A wheel of which only some files are needed: each pattern's, and the licence."""
    names = {**names, r"(?i)dist-info/.*license(_apache_20)?(\.txt)?$": "LICENSE"}
    members = [describe_member(path, pattern, name) for pattern, name in names.items()]
    return {**describe_wheel(package, path), "members": members}


def add_toolkit_wheels(index: Index, options: dict[Key, list[Any]]) -> None:
    """What a toolkit has besides nvcc."""
    for machine in MACHINES:

        def fetch(package: str, version: Version, machine: str = machine) -> Path:
            return index.fetch(dict(index.wheels(package, machine))[version])

        ninja = fetch("ninja", NINJA_VERSION)
        wheel = describe_members("ninja", ninja, {"scripts/ninja$": "bin/ninja"})
        options["ninja", machine, NINJA_VERSION].append([wheel])

        packages = [f"nvidia-cuda-{program}" for program in DISASSEMBLERS]
        wheels = [describe_wheel(p, fetch(p, DISASSEMBLER_WHEELS)) for p in packages]
        options["cuobjdump", machine, DISASSEMBLER_WHEELS].append(wheels)

        for cuda, (package, version) in PROFILER_API.items():
            wheel = describe_wheel(package, fetch(package, Version(version)))
            options["profiler-headers", machine, Version(cuda)].append([wheel])

        for cuda, (package, version) in CURAND.items():
            path = fetch(package, Version(version))
            with zipfile.ZipFile(path) as archive:
                headers = re.findall(r"include/curand\w*\.h", " ".join(archive.namelist()))
            wheel = describe_members(package, path, {f"/{name}$": name for name in headers})
            options["curand-headers", machine, Version(cuda)].append([wheel])
            options["curand", machine, Version(cuda)].append([describe_wheel(package, path)])


def micromamba(platform: str, *arguments: str) -> Any:
    command = ["micromamba", *arguments, "--json", "--platform", platform]
    command += ["--override-channels", "-c", "conda-forge"]
    env = {**os.environ, "CONDA_OVERRIDE_GLIBC": "2.28"}
    return json.loads(subprocess.check_output(command, env=env))


def solve(platform: str, *specs: str) -> list[Json]:
    """The packages that conda would install, by name."""
    with tempfile.TemporaryDirectory() as folder:
        plan = micromamba(platform, "create", "--dry-run", "-y", "-p", f"{folder}/x", *specs)
    return sorted(plan["actions"]["LINK"], key=lambda record: record["name"])


def describe_conda_package(index: Index, record: Json) -> Json:
    path = index.fetch(Link(record["fn"], record["url"], record["sha256"]))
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
        records = [r for r in solve(platform, *specs) if r["name"] not in GXX_NEEDS_NOT]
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


def read_what_driver_serves(package: Path) -> Json:
    """The kernel driver's branches and the GPU brands that this libcuda lists in an ELF note."""
    for archive, member in stream_conda_component(package):
        library = re.search(r"/libcuda\.so\.\d+\.\d", member.name) and archive.extractfile(member)
        note = library and re.search(rb'\{"format":1,"CUDA version"[^}]*\}', library.read())
        if note:
            listed = json.loads(note[0])
            brands = sorted({BRANDS[number] for number in listed["device"]})
            return {"branches": listed["driver"], "brands": brands}
    raise SystemExit(f"{package.name} does not say which drivers it serves")


def add_python_headers(index: Index, options: dict[Key, list[Any]]) -> None:
    for machine, platform in {**CONDA_PLATFORMS, "windows": "win-64"}.items():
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


def add_conda_toolkits(index: Index, options: dict[Key, list[Any]]) -> None:
    """After the archives: a release's first option names its entry in users' caches."""
    machine, platform = "x86_64", CONDA_PLATFORMS["x86_64"]

    def described(pattern: str, cuda: str, *specs: str) -> list[Json]:
        records = solve(platform, f"cuda-version={cuda}", *specs)
        return [
            describe_conda_package(index, r) for r in records if re.fullmatch(pattern, r["name"])
        ]

    for cuda in CONDA_NVCC:
        packages = described(rf"(?!{CONDA_NVCC_NEEDS_NOT}$)cuda-.*", cuda, "cuda-nvcc-impl")
        (tools,) = [package for package in packages if package["package"] == "cuda-nvcc-tools"]
        options["nvcc", machine, Version(tools["file"].split("-")[-2])].append(packages)

    programs = [f"cuda-{program}" for program in DISASSEMBLERS]
    packages = described("|".join(programs), DISASSEMBLER_CONDA, *programs)
    options["cuobjdump", machine, Version(DISASSEMBLER_CONDA)].append(packages)

    for cuda in (*CONDA_NVCC, "13.0", "13.1", "13.2"):
        packages = described("|".join(LIBRARY_HEADERS), cuda, *LIBRARY_HEADERS)
        options["library-headers", machine, Version(cuda)].append(packages)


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


def save(text: str, path: Path) -> None:
    """Replace the manifest, or raise and leave it as it is if tcprov cannot load the new one."""
    draft = path.with_suffix(".new")
    draft.write_text(text)
    manifest.load(str(draft))
    draft.replace(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, required=True, help="folder for downloaded wheels")
    options: dict[Key, list[Any]] = defaultdict(list)
    targets: Json = {}
    index = Index(parser.parse_args().keep)
    add_ptxas(index, options, targets)
    add_wheels(index, options)
    add_toolkit_wheels(index, options)
    add_conda_packages(index, options)
    add_python_headers(index, options)
    add_archives(options)
    add_conda_toolkits(index, options)

    tools = []
    for (name, machine, version), ways in sorted(options.items()):
        tool: Json = {"name": name, "machine": machine, "version": str(version)}
        if name == "ptxas":
            # A release with no x86_64 wheel to start takes the targets of the next one that has.
            nearest = min(known for known in map(Version, targets) if known >= version)
            tool["targets"] = targets[str(nearest)]
        if name == "driver":
            tool.update(read_what_driver_serves(index.keep / Path(ways[0][0]["file"]).name))
        tools.append({**tool, "options": ways})

    sections = {**json.loads((HERE / "rules.json").read_text()), "tools": tools}
    # One record a line, so that a refresh is a small diff.
    body = ",\n".join(
        f'"{name}": [\n' + ",\n".join(json.dumps(record) for record in records) + "\n]"
        for name, records in sections.items()
    )
    save('{"format": 1,\n' + body + "}\n", HERE / "manifest.json")


if __name__ == "__main__":
    main()
