"""Check one launch: run the kernel and its reference on copies of the inputs, and compare them."""

from __future__ import annotations

import math
import tempfile
from typing import Any, Iterator

from . import assemble, bug_report, compare, gpu, records
from .compare import Difference
from .copies import Contents, Copies, Part
from .kernel import Kernel, Launch, Runner, Skip

_REPEATS = 3  # further runs that show whether a kernel differs from itself
_NOISE_FACTOR = 4  # a few runs underestimate the noise


class _Fault(Exception):
    """A kernel faulted on the GPU, which ends the program's CUDA context."""


def verdicts(kernel: Kernel, launch: Launch) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the verdict with its details, and then again whenever the details have grown.

    The search for a cure runs code that may fault, so each result is handed over at once.
    """
    trial = _Trial(kernel, launch)
    try:
        found = trial.compared(trial.run(launch.run))
    except _Fault as fault:
        yield "differed", {"fault": str(fault), "files": bug_report.save(kernel, launch)}
        return
    if any(difference.wrong for difference in found.values()):
        found = trial.allowing_for_noise(found)
    wrong, total = compare.count_wrong(found)
    if not wrong:
        share = max((difference.share_of_tolerance for difference in found.values()), default=0)
        yield "agreed", {"is_exact": not found, "share_of_tolerance": share}
        return
    details: dict[str, Any] = {"wrong_values": wrong, "values": total}
    details["differs_from_itself"] = trial.is_unsteady
    yield "differed", details
    details["files"] = bug_report.save(kernel, launch)
    yield "differed", details
    tried: list[dict[str, Any]] = []
    for description, assembly in assemble.alternatives(kernel):
        tried.append({**description, "agrees": trial.agrees(assembly)})
        yield "differed", {**details, "alternatives": tried}
    yield "differed", {**details, "alternatives": tried}


class _Trial:
    """The copies of one launch's inputs, and what the reference made of them."""

    def __init__(self, kernel: Kernel, launch: Launch) -> None:
        self._kernel, self._launch = kernel, launch
        self._copies = Copies(launch, gpu.device())
        self._least_tolerance = compare.least_tolerance(kernel.ir)
        self._noise: dict[Part, float] = {}  # it is infinite for a part that cannot be compared
        self.is_unsteady = False  # two runs of the program's own assembly differed
        self._run_reference = self._load(assemble.reference(kernel))
        try:
            self._reference = self.run(self._run_reference)
        except _Fault as fault:
            records.write_problem(
                f"The unoptimised assembly of {kernel.name} faulted, which ended the program's "
                f"CUDA context ({fault}). The kernel may read or write outside its tensors."
            )
            raise Skip("its unoptimised assembly faulted") from None

    def _load(self, assembly: assemble.Assembly) -> Runner:
        with tempfile.TemporaryDirectory(prefix="tcprov-verify-") as folder:
            return self._launch.load(assemble.build(assembly, folder))

    def run(self, runner: Runner) -> Contents:
        self._copies.start(runner)
        try:
            gpu.wait()
        except RuntimeError as error:
            raise _Fault(str(error).partition("\n")[0]) from None
        return self._copies.contents()

    def compared(self, ours: Contents, other: Contents | None = None) -> dict[Part, Difference]:
        """Return how a result differs from the reference's, or from `other`."""
        found = compare.differences(
            self._copies, ours, other or self._reference, self._least_tolerance, self._noise
        )
        return {part: found[part] for part in found if self._noise.get(part) != math.inf}

    def allowing_for_noise(self, found: dict[Part, Difference]) -> dict[Part, Difference]:
        """Measure how the kernel differs from itself, and compare it with the reference again.

        The optimised kernel's noise counts only if it has atomics. Without them, a kernel that
        varies while its reference does not may well have been miscompiled.
        """
        has_atomics = self._kernel.has_atomics
        ours = self.run(self._launch.run)
        varying: list[tuple[Part, Difference]] = []
        for _ in range(_REPEATS):
            varying += self.compared(self.run(self._run_reference)).items()
            own = self.compared(self.run(self._launch.run), ours)
            self.is_unsteady |= any(difference.wrong for difference in own.values())
            varying += own.items() if has_atomics else ()
        for part, difference in varying:
            noise = difference.largest * _NOISE_FACTOR
            if difference.wrong and not has_atomics:
                noise = math.inf  # a race decides these values, such as a scatter with duplicates
            self._noise[part] = max(noise, self._noise.get(part, 0))
        if not has_atomics:
            # An intermittent fault may have shown only in the first run, so that result stands.
            judged = {part: found[part] for part in found if self._noise.get(part) != math.inf}
        else:
            judged = self.compared(ours)
        is_wrong = any(difference.wrong for difference in judged.values())
        if not is_wrong and math.inf in self._noise.values():
            raise Skip("its results depend on the order in which its threads run")
        return judged

    def agrees(self, assembly: assemble.Assembly) -> bool | None:
        """Return whether another assembly agrees with the reference, or None if ptxas fails."""
        try:
            runner = self._load(assembly)
        except Skip:
            return None
        runs = _REPEATS if self.is_unsteady else 1
        return not any(compare.count_wrong(self.compared(self.run(runner)))[0] for _ in range(runs))
