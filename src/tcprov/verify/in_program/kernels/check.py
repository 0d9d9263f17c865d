"""Check one launch: run the kernel and its reference on copies of the inputs, and compare them."""

from __future__ import annotations

import math
import tempfile
from functools import partial
from typing import Any, Callable, Iterator

from .. import records
from ..skipping import Skip
from . import assemble, bug_report, compare, gpu, references
from .compare import Difference
from .copies import Contents, Copies, Part
from .kernel import Kernel, Launch, Runner

_REPEATS = 3  # further runs that show whether a kernel differs from itself


class _Fault(Exception):
    """A kernel faulted on the GPU, which ends the program's CUDA context."""


def verdicts(kernel: Kernel, launch: Launch) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the verdict with its details, and then again whenever the details have grown.

    The search for a cure runs code that may fault, so each result is handed over at once.
    """
    trial = _Trial(kernel, launch)
    try:
        found = trial.judged()
    except _Fault as fault:
        yield "differed", {"fault": str(fault), "files": bug_report.save(kernel, launch)}
        return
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
    yield "differed", {**details, "alternatives": tried}  # the list may be empty


class _Trial:
    """The copies of one launch's inputs, and what the reference made of them."""

    def __init__(self, kernel: Kernel, launch: Launch) -> None:
        self._kernel, self._launch = kernel, launch
        self._copies = Copies(launch, gpu.device())
        self._least_tolerance = compare.least_tolerance(kernel.ir)
        self._noise: dict[Part, float] = {}  # it is infinite for a part that cannot be compared
        self.is_unsteady = False  # two runs of the program's own assembly differed
        self._run_reference = self._load(partial(references.cubin_of, kernel))
        try:
            self._reference = self.run(self._run_reference)
        except _Fault as fault:
            records.write_problem(
                f"The unoptimised assembly of {kernel.name} faulted, which ended the program's "
                f"CUDA context ({fault}). The kernel may read or write outside its tensors."
            )
            raise Skip("its unoptimised assembly faulted") from None

    def _load(self, build: Callable[[str], str]) -> Runner:
        """Load the cubin that `build` puts into a temporary folder."""
        with tempfile.TemporaryDirectory(prefix="tcprov-verify-") as folder:
            return self._launch.load(build(folder))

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

    def judged(self) -> dict[Part, Difference]:
        """Run the program's own assembly, and return how it differs from the reference."""
        ours = self.run(self._launch.run)
        found = self.compared(ours)
        if not compare.count_wrong(found)[0]:
            return found
        try:
            self._measure_noise(ours)
        except Exception as error:
            # Noise is likely only with atomics. Any other difference stands, although unexplained.
            if self._kernel.has_atomics or isinstance(error, _Fault):
                raise
            return found
        found = self.compared(ours)
        if not compare.count_wrong(found)[0] and math.inf in self._noise.values():
            reason = "its results depend on the order in which its threads run"
            raise Skip(reason, may_have_race=not self._kernel.has_atomics)
        return found

    def _measure_noise(self, ours: Contents) -> None:
        """Run both assemblies again, and record how much each part differs from run to run."""
        of_reference: list[dict[Part, Difference]] = []
        own: list[dict[Part, Difference]] = []
        for _ in range(_REPEATS):
            of_reference.append(self.compared(self.run(self._run_reference)))
            own.append(self.compared(self.run(self._launch.run), ours))
        self.is_unsteady = any(compare.count_wrong(run)[0] for run in own)
        for part in self._copies.parts:
            self._noise[part] = compare.allowance_for_noise(
                [run[part] for run in of_reference if part in run],
                [run[part] for run in own if part in run],
                self._kernel.has_atomics,
            )

    def agrees(self, assembly: assemble.Assembly) -> bool | None:
        """Return whether another assembly agrees with the reference, or None if ptxas fails."""
        try:
            runner = self._load(partial(assemble.build, assembly))
        except Skip:
            return None
        runs = _REPEATS if self.is_unsteady else 1
        return not any(compare.count_wrong(self.compared(self.run(runner)))[0] for _ in range(runs))
