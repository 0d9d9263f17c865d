"""Check one call of a graph against eager, and find the layer at fault if it differs.

The outputs and the changed inputs are those of the program's own call. The gradients come from a
run on copies, and so does everything else if the graph draws random numbers.
"""

from __future__ import annotations

from contextlib import closing
from typing import Any, Iterator, NamedTuple, Sequence

import torch

from ..kernels.session import wrong_launches
from ..skipping import Skip
from . import (
    bug_report,
    compilers,
    identity,
    inputs,
    isolation,
    memory,
    outcomes,
    random_ops,
)
from .compilers import Compiler
from .graph import Graph
from .nodes import all_nodes
from .outcomes import Key, Outcome
from .trial import Trial, wait_for_gpu, wrong_in

_MOST_RESULTS = 3  # the number of wrong results that are described
# These options of Inductor's are turned off in turn. The cache comes first: any changed option
# gives a new cache key, and so would seem to cure a stale entry.
_SUSPECTS = ("fx_graph_cache", "pattern_matcher")


class _Wrong(NamedTuple):
    key: Key
    description: str


class Check:
    """The check of one call. Create it before the program's call, and ask for `verdicts` after."""

    def __init__(self, graph: Graph, arguments: Sequence[Any]) -> None:
        self._graph = graph
        held = graph.held_tensors()
        self._snapshot = inputs.Snapshot(arguments, held)
        memory.refuse_if_too_large(graph.module, self._snapshot.size)
        self._snapshot.save()
        pairs = [*zip(graph.input_names(), arguments), *held.items()]
        self._input_names = [name for name, value in pairs for _ in inputs.tensors_in([value])]
        wrong_launches.clear()

    def verdicts(self, outputs: Any) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yield the verdict with its details, and then again whenever the details have grown."""
        wait_for_gpu()
        with torch._C.DisableTorchFunctionSubclass():
            own_call = outcomes.of_forward(outputs, self._snapshot.tensors)
        with closing(isolation.OwnThread()) as thread:
            trial, wrong = self._run_trials(own_call, thread)
            if wrong and self._may_have_other_random_numbers(trial):
                del trial  # so that the next one has its memory
                self._graph.fix_random_numbers()
                trial, wrong = self._run_trials(own_call, thread)
            if wrong:
                yield from (
                    ("differed", details) for details in self._describe_and_find_layer(trial, wrong)
                )
            elif trial.backward_error:
                raise Skip(f"eager cannot compute its gradients ({trial.backward_error})")
            else:
                yield "agreed", {}

    def _run_trials(
        self, own_call: Outcome, thread: isolation.OwnThread
    ) -> tuple[Trial, list[_Wrong]]:
        """Compare the gradients of the losses, and then those of the other outputs."""
        trial = Trial(self._graph, self._snapshot, own_call, thread, from_losses=True)
        wrong = self._wrong_results(trial, self._compiled_results(trial, own_call))
        if wrong or not trial.has_other_roots:
            return trial, wrong
        del trial
        trial = Trial(self._graph, self._snapshot, own_call, thread, from_losses=False)
        return trial, self._wrong_results(trial, self._compiled_results(trial, own_call))

    def _may_have_other_random_numbers(self, trial: Trial) -> bool:
        """Return whether the order in which random numbers are drawn could explain a difference."""
        nodes = list(filter(random_ops.is_replaceable, all_nodes(self._graph.module)))
        if not nodes or not trial.is_random or self._graph.has_fixed_numbers:
            return False
        # Fixed numbers would hide a fault of AOTAutograd's, such as a mask that is drawn again.
        is_excused = any(map(random_ops.draws_in_memory_order, nodes))
        return is_excused or self._agrees(trial, compilers.AOT_EAGER)

    def _compiled_results(self, trial: Trial, own_call: Outcome) -> Outcome:
        """Return the results to judge, which are the program's own as far as they can be."""
        if trial.is_random:
            return trial.run_compiled(compilers.INDUCTOR)
        if not trial.has_gradients:
            return own_call
        own = compilers.reusable_function(self._graph)
        again = trial.run_function(own) if own else trial.run_compiled(compilers.INDUCTOR)
        gradients = {key: value for key, value in again.values.items() if key.kind == "gradient"}
        return Outcome({**own_call.values, **gradients}, own_call.shared)

    def _wrong_results(self, trial: Trial, outcome: Outcome) -> list[_Wrong]:
        """Return the wrong results. Outputs come first, and within each kind the worst."""
        found = trial.differences(outcome)
        order = ("output", "input", "gradient")
        keys = sorted(
            wrong_in(found), key=lambda k: (order.index(k.kind), -found[k].share_of_tolerance)
        )
        wrong = [_Wrong(key, found[key].description) for key in keys]
        for key, other, is_in_eager in trial.changes_in_sharing(outcome):
            verb = "does not share" if is_in_eager else "shares"
            wrong.append(_Wrong(key, f"{verb} its memory with {self._name(other)}, unlike eager's"))
        return wrong

    def _name(self, key: Key) -> str:
        if key.kind == "output":
            return f"output {key.position}{key.path}"
        name = self._input_names[key.position] + key.path
        return f"the gradient of {name}" if key.kind == "gradient" else f"the input {name}"

    def _describe_and_find_layer(
        self, trial: Trial, wrong: list[_Wrong]
    ) -> Iterator[dict[str, Any]]:
        """Yield the details of a difference, at first without its layer."""
        sources = identity.output_sources(self._graph.module)
        results = [
            {
                "name": self._name(key),
                "difference": description,
                "source": sources[key.position] if key.kind == "output" else None,
            }
            for key, description in wrong[:_MOST_RESULTS]
        ]
        details = {
            "layer": "unknown",
            "results": results,
            "wrong_results": len(wrong),
            "custom_ops": self._graph.custom_ops,
            "wrong_kernels": sorted(wrong_launches),
            "files": bug_report.save(self._graph, self._snapshot.tensors, self._input_names),
        }
        yield details
        if not self._agrees(trial, compilers.AOT_EAGER):
            yield {**details, "layer": "aotautograd"}
            return
        details["cure"] = 'backend="aot_eager"'
        if not self._agrees(trial, compilers.WITH_DECOMPOSITIONS):
            yield {**details, "layer": "decompositions"}
            return
        if details["wrong_kernels"]:
            yield {**details, "layer": "ptxas"}
            return
        details["layer"] = "inductor"
        yield details
        yield {**details, **self._cure_within_inductor(trial)}

    def _agrees(self, trial: Trial, compiler: Compiler) -> bool:
        return not self._wrong_results(trial, trial.run_compiled(compiler))

    def _cure_within_inductor(self, trial: Trial) -> dict[str, Any]:
        """Return an option of torch.compile that keeps Inductor and gives eager's results."""
        if not self._agrees(trial, compilers.INDUCTOR):
            for option in _SUSPECTS:
                if self._agrees(trial, Compiler("inductor", ((option, False),))):
                    return {"cure": _without(option)}
            return {}
        # A new compile is right, so the fault lies in what only the program's own function has.
        is_cached = self._graph.cached_function is not None
        has_cuda_graphs = compilers.uses_cuda_graphs(self._graph)
        if is_cached and not has_cuda_graphs:
            return {"layer": "aotautograd", "is_stale": True, "cure": _without("fx_graph_cache")}
        return {"cure": _without("triton.cudagraphs")} if has_cuda_graphs and not is_cached else {}


def _without(option: str) -> str:
    return f'options={{"{option}": False}}'
