"""Fetch and unpack one of Debian's or Ubuntu's own packages, without root."""

from __future__ import annotations

import shutil
import tempfile
from pathlib import Path

from tcprov.process.children import Runner

from .errors import DownloadError

APT_SECONDS = 120


def fetch(runner: Runner, package: str, part: str, folder: Path) -> int:
    """Unpack one `part` of the package's /usr into `folder`, and return the package's size."""
    work = Path(tempfile.mkdtemp(dir=runner.scratch))
    for name in ("lists/partial", "cache/archives/partial"):
        (work / name).mkdir(parents=True)
    # apt uses the system's sources and keys, but none of its state, locks or hooks.
    (work / "apt.conf").write_text(
        "#clear APT::Update::Post-Invoke;\n#clear APT::Update::Post-Invoke-Success;\n"
        "#clear APT::Update::Pre-Invoke;\n"
    )
    options = {
        "Dir::State::Lists": work / "lists",
        "Dir::Cache": work / "cache",
        "Acquire::Languages": "none",
        "Acquire::Retries": 0,
        "Acquire::http::Timeout": 6,
        "Acquire::https::Timeout": 6,
    }
    apt = ["apt-get", "-qq", "-c", str(work / "apt.conf")]
    apt += [f"-o{name}={value}" for name, value in options.items()]
    env = {"PATH": runner.environ.get("PATH", "") + ":/usr/bin:/bin"}

    def run(*argv: str) -> None:
        result = runner.run(*argv, env=env, limit=APT_SECONDS)
        if not result.ok:
            # The message leaves apt's output out, since that quotes URLs with their logins.
            raise DownloadError(f"{argv[0]} {result.ending}")

    runner.run(*apt, "update", env=env, limit=APT_SECONDS)  # one broken source need not matter
    run(*apt, "download", package)
    deb = next(Path(runner.scratch).glob(f"{package}_*.deb"))
    run("dpkg-deb", "-x", str(deb), str(work / "files"))
    shutil.copytree(work / "files/usr" / part, folder / part)
    return deb.stat().st_size
