"""Every Triton release, for every GPU and driver that can exist together, judged by the witness.

Finished cells are kept in build/matrix.jsonl, so a second run resumes. Each cell has a cache of its
own, which is deleted. The table goes to docs/support.md.
"""

import argparse
import functools
import json
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import lab

TRITONS = (
    *("2.0.0", "2.1.0", "2.2.0", "2.3.1", "3.0.0", "3.1.0", "3.2.0"),
    *("3.3.1", "3.4.0", "3.5.1", "3.6.0", "3.7.1", "3.8.0", "3.9.0"),
)
GPUS = (70, 75, 80, 86, 89, 90, 100, 103, 107, 110, 120, 121)
DRIVERS = {
    "11.8": [gpu for gpu in GPUS if gpu <= 90],
    "12.9": [gpu for gpu in GPUS if gpu not in (107, 110)],
    "13.4": list(GPUS),
}
PTXASES = (
    *("11.7", "11.8", "12.0", "12.1", "12.2", "12.3", "12.4", "12.5", "12.6", "12.8", "12.9"),
    *("13.0", "13.1", "13.2", "13.3", "13.4", "13.5"),
)
VARIABLES = ("TRITON_PTXAS_PATH", "TRITON_PTXAS_BLACKWELL_PATH", "TRITON_PTXAS-BLACKWELL_PATH")
RESULTS = lab.ROOT / "build/matrix.jsonl"
PAGE = lab.ROOT / "docs/support.md"
PLAIN_ENV = {"PATH": "/usr/bin:/bin"}


@functools.cache
def assembles(path, gpu):
    return f"'sm_{gpu}'" in subprocess.check_output([path, "--help"], text=True)


def major(version):
    return int(version.split(".")[0])


def is_adapted(report):
    return any("/adapted-ptxas-" in (report["env"].get(name) or "") for name in VARIABLES)


class Release:
    def __init__(self, triton, folder):
        self.triton, self.folder = triton, Path(folder)
        self.python = lab.environment(self.folder / "env", lab.triton(triton))
        self.bundled = sorted(lab.triton(triton)[0].glob("triton/**/bin/ptxas*"))
        self.seen = {}

    def witness(self, gpu, env, *kernels):
        """The version of the ptxas with which the kernels compiled, or None."""
        key = (gpu, kernels, *((name, lab.version_of(path)) for name, path in sorted(env.items())))
        if key not in self.seen:
            self.seen[key] = lab.witness(
                self.python, gpu, {**PLAIN_ENV, "HOME": str(self.folder), **env}, *kernels
            )
        return self.seen[key]

    def works(self, gpu, driver, path):
        fits = major(lab.version_of(path)) <= major(driver) and assembles(path, gpu)
        return bool(fits and self.witness(gpu, dict.fromkeys(VARIABLES, str(path))))

    def cell(self, gpu, driver):
        with tempfile.TemporaryDirectory(dir=self.folder) as home:
            env = {**PLAIN_ENV, "HOME": home, "TCPROV_FIND_LINKS": str(lab.KEPT / "wheels")}
            command = [sys.executable, "-m", "tcprov", "ensure", "--json", "--no-system"]
            command.append("--no-persist")
            command += ["--python", self.python, "--arch", str(gpu), "--driver-cuda", driver]
            report = json.loads(subprocess.run(command, env=env, capture_output=True).stdout)
            mistake = self.mistake(gpu, driver, report)
        return {
            "cell": [self.triton, gpu, driver],
            "status": report["status"],
            "ptxas": [use["version"] for use in report["ptxas"]],
            "is_adapted": is_adapted(report),
            "compiled_as": report["ptxas"] and report["ptxas"][0]["compiled_as"],
            "downloaded": report["downloaded_bytes"] > 0,
            "findings": {f["code"]: f["severity"] for f in report["findings"]},
            "mistake": mistake,
        }

    def real_cure(self, gpu, driver):
        return next((v for v in PTXASES if self.works(gpu, driver, lab.ptxas(v))), None)

    def keeps_packed_add(self, gpu, report):
        target = int((report["ptxas"][0]["compiled_as"] or f"sm_{gpu}").removeprefix("sm_"))
        if target < 90 or self.triton < "3":
            return False
        env = {**PLAIN_ENV, "HOME": str(self.folder), **report["env"]}
        command = [
            self.python,
            lab.ROOT / "tests/programs/packed_adds.py",
            lab.nvdisasm(),
            str(gpu),
        ]
        return json.loads(subprocess.check_output(command, env=env))[0]["is_packed"]

    def mistake_of_adapter(self, gpu, driver, report, codes):
        env = {**PLAIN_ENV, "HOME": str(self.folder), **report["env"]}
        env["WITNESS_DRIVER"] = str(major(driver))
        kernels = ["scale", "total", *([] if "dot-fails" in codes else ["square"])]
        if not lab.witness(self.python, gpu, env, *kernels):
            return "the witness got no cubin that this GPU loads"
        cure = self.real_cure(gpu, driver)
        return f"adapted, but ptxas {cure} works as it is" if cure else None

    def mistake(self, gpu, driver, report):
        codes = [finding["code"] for finding in report["findings"]]
        if report["status"] == "unchecked":
            return "unchecked"
        if report["proof"] != "compiled":
            if report["downloaded_bytes"]:
                return "a download that cured nothing"
            if self.triton >= "3":
                return "no other target cured it"
            cure = self.real_cure(gpu, driver)
            if cure:
                return f"called incurable, but ptxas {cure} works"
            newer = any(self.works(gpu, "99", lab.ptxas(v)) for v in PTXASES)
            cause = "driver-too-old" if newer else "triton-too-old-for-gpu"
            return None if cause in codes else f"the cause is {cause}"
        if self.keeps_packed_add(gpu, report):
            return "a packed add is left"
        if is_adapted(report):
            return self.mistake_of_adapter(gpu, driver, report, codes)
        env = {name: value for name, value in report["env"].items() if name in VARIABLES}
        used = self.witness(gpu, env)
        if not used or major(used) > major(driver) or used != report["ptxas"][0]["version"]:
            return f"the witness got {used}"
        if bool(self.witness(gpu, env, "square")) == ("dot-fails" in codes):
            return "the witness disagrees about tl.dot"
        stock = self.witness(gpu, {}) if env else None
        if stock and major(stock) <= major(driver):
            return "a healthy install was changed"
        if report["downloaded_bytes"] and any(self.works(gpu, driver, p) for p in self.bundled):
            return "a needless download"
        return None


def recorded():
    lines = RESULTS.read_text().splitlines() if RESULTS.exists() else []
    return {tuple(row["cell"]): row for row in map(json.loads, lines)}


def run_release(triton):
    done = recorded()
    with tempfile.TemporaryDirectory() as folder:
        release = Release(triton, folder)
        for driver, gpus in DRIVERS.items():
            for gpu in gpus:
                if done.get((triton, gpu, driver), {"mistake": True})["mistake"]:
                    row = release.cell(gpu, driver)
                    print(
                        *row["cell"], row["status"], *row["ptxas"], row["mistake"] or "", flush=True
                    )
                    with RESULTS.open("a") as file:
                        file.write(json.dumps(row) + "\n")


def mark(row):
    findings = row["findings"]
    if row["status"] == "unusable":
        return "driver" if "driver-too-old" in findings else "torch"
    version = ".".join(row["ptxas"][0].split(".")[:2])
    is_changed = any(kind == "fixed" for code, kind in findings.items() if code != "wrong-results")
    text = f"**{version}**" if row["downloaded"] else f"own {version}" if is_changed else "ok"
    if row["compiled_as"]:
        target = int(row["compiled_as"].removeprefix("sm_"))
        text = f"as {target}" if target >= 100 else f"as {target} (s)"
    elif row["is_adapted"]:
        text = f"adapted {version}"
    if findings.get("wrong-results") == "fixed":
        text = "patched" if text == "ok" else f"{text}, patched"
    notes = {"wrong-results": " (w)", "dot-fails": " (d)"}
    return text + "".join(note for code, note in notes.items() if findings.get(code) == "warning")


def write_tables(rows):
    lines = []
    for driver, gpus in DRIVERS.items():
        lines += [f"### CUDA {major(driver)} driver", ""]
        lines += ["| Triton | " + " | ".join(f"sm_{gpu}" for gpu in gpus) + " |"]
        lines += ["|---" * (len(gpus) + 1) + "|"]
        for triton in TRITONS:
            marks = (mark(rows[triton, gpu, driver]) for gpu in gpus)
            lines.append(f"| {triton} | " + " | ".join(marks) + " |")
        lines.append("")
    text = re.sub(r"(<!-- matrix -->\n).*", r"\1", PAGE.read_text(), flags=re.S)
    PAGE.write_text(text + "\n".join(lines))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=2)
    jobs = parser.parse_args().jobs
    RESULTS.parent.mkdir(exist_ok=True)
    for version in PTXASES:
        lab.ptxas(version)
    with ThreadPoolExecutor(jobs) as pool:
        list(pool.map(run_release, TRITONS))
    rows = recorded()
    mistakes = [row for row in rows.values() if row["mistake"]]
    print(f"{len(rows)} cells, {len(mistakes)} wrong", *mistakes, sep="\n")
    if mistakes:
        sys.exit(1)
    write_tables(rows)


if __name__ == "__main__":
    main()
