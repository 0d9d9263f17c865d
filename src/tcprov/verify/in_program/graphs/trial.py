"""Run a graph on copies of one call's inputs, and compare the runs with eager's."""

from __future__ import annotations

from typing import Any, Callable, Iterator

import torch

from .. import skipping
from . import compare, compilers, inputs, isolation, operations, outcomes
from .compare import Difference, Judge
from .graph import Graph
from .nodes import all_nodes, example_tensors
from .outcomes import Key, Outcome
from .perturbed import Perturbation, Perturbed
from .reference import Reference

# These are tried in turn, until no difference is left. The later ones move values by three steps,
# so that a comparison of nearly equal values is sure to come out the other way in one of them.
_PERTURBATIONS = [Perturbation(*pair) for pair in enumerate((1, 0, 1, 0, 3, 3, 3, 3, 3, 3))]
_LEAST_STEP = operations.STEPS[torch.float64]


class Trial:
    """The runs of one graph on one call's inputs.

    With `from_losses`, the backward pass starts from the outputs that are single numbers, and
    otherwise from all others. In one pass, the gradients of a model's logits would drown those of
    its loss.
    """

    def __init__(
        self,
        graph: Graph,
        snapshot: inputs.Snapshot,
        own_call: Outcome,
        thread: isolation.OwnThread,
        from_losses: bool,
    ) -> None:
        self._graph, self._snapshot, self._thread = graph, snapshot, thread
        self._live_inputs = {k: v for k, v in own_call.values.items() if k.kind == "input"}
        self._random_state = isolation.RandomState(bool(graph.custom_ops))
        self._perturbations = iter(_PERTURBATIONS)
        self._from_losses = from_losses
        self._roots: list[Key] | None = None
        self.has_other_roots = False
        self.backward_error: str | None = None  # why eager has no gradients, if it should have
        self._perturbed_runs = 0
        self._perturbation_error: Exception | None = None
        self._judges: dict[Key, Judge] = {}
        self._run_reference()

    @property
    def has_gradients(self) -> bool:
        return bool(self._roots)

    def _run_reference(self) -> None:
        copies = self._snapshot.copies()
        eager = Reference(self._graph.holding(copies.held))
        steps: dict[Key, float] = {}

        def note_steps(forward: Outcome) -> None:
            steps.update({key: eager.step_behind(part) for key, part in forward.values.items()})

        try:
            outcome = self._run(eager.run, copies, after_forward=note_steps)
        except Exception as error:
            if skipping.is_out_of_memory(error):
                raise
            reason = f"it raises when it is run eagerly ({skipping.described(error)})"
            raise skipping.Skip(reason, failure="eager") from None
        has_drawn = not self._random_state.equals(isolation.RandomState())
        self.is_random = has_drawn or self._graph.has_fixed_numbers
        self._steps, self._shared = eager.steps, outcome.shared
        nodes = all_nodes(self._graph.module)
        has_float16 = any(t.dtype == torch.float16 for n in nodes for t in example_tensors(n))
        for key, value in outcome.values.items():
            # Steps are noted only in the forward pass, and only for tensors.
            is_python_float = (
                key.kind == "output" and value.dtype == torch.float64 and not value.dim()
            )
            if key.kind == "gradient" or is_python_float:
                steps[key] = max(eager.coarsest_step, _LEAST_STEP)
            # An overflow inside the backward pass cannot be seen, so it is assumed.
            may_overflow = eager.has_overflowed or (has_float16 and key.kind == "gradient")
            self._judges[key] = Judge(value, steps[key], may_overflow)

    def run_compiled(self, compiler: compilers.Compiler) -> Outcome:
        copies = self._snapshot.copies()
        held, known = copies.held, self._graph.compiled_again
        function = known.get((compiler, self.is_random))
        if function is None:
            function = compilers.compiled(
                self._graph, self._graph.holding(held), compiler, self.is_random
            )
            if not held:  # otherwise it serves only these copies
                known[compiler, self.is_random] = function
        return self._run(function, copies)

    def run_function(self, function: Any) -> Outcome:
        return self._run(function, self._snapshot.copies())

    def _run(
        self,
        function: Callable[..., Any],
        copies: inputs.Copies,
        move: Callable[[Any], None] = lambda _: None,
        after_forward: Callable[[Outcome], None] = lambda _: None,
    ) -> Outcome:
        def work() -> Outcome:
            tensors = inputs.tensors_in([copies.arguments, copies.held])
            earlier = [tensor.grad_fn for tensor in tensors]
            self._random_state.restore()
            outputs = function(*copies.arguments)
            wait_for_gpu()
            outcome = outcomes.of_forward(outputs, tensors)
            after_forward(outcome)
            self._set_aside(outcome)
            roots = outcomes.roots_of(outputs, tensors, earlier)
            outcome.values.update(self._gradients(roots, copies.leaves, move))
            return outcome

        return self._thread.run(work)

    def _set_aside(self, outcome: Outcome) -> None:
        """Keep the results safe from the backward pass, and let go of unchanged inputs."""
        for key, value in outcome.values.items():
            is_same = key in self._live_inputs and compare.are_equal(value, self._live_inputs[key])
            outcome.values[key] = self._live_inputs[key] if is_same else value.clone()

    def _gradients(
        self, roots: outcomes.Values, leaves: dict[int, Any], move: Callable[[Any], None]
    ) -> outcomes.Values:
        is_reference = self._roots is None
        if self._roots is None:
            losses = [key for key, root in roots.items() if root.numel() == 1]
            others = [key for key in roots if key not in losses]
            self._roots = losses if losses and self._from_losses else others
            self.has_other_roots = bool(losses and others and self._from_losses)
        if not self._roots:
            return {}
        try:
            return outcomes.of_backward(
                {k: roots[k] for k in self._roots if k in roots}, leaves, move
            )
        except RuntimeError as error:
            if not is_reference or skipping.is_out_of_memory(error):
                raise
            self._roots, self.backward_error = [], skipping.described(error)
            return {}

    def _learn_from(self, perturbation: Perturbation) -> None:
        copies = self._snapshot.copies()
        eager = Perturbed(self._graph.holding(copies.held), self._steps, perturbation)
        generator = torch.Generator().manual_seed(perturbation.seed)
        try:
            outcome = self._run(
                eager.run, copies, lambda seed: perturbation.move(seed, 0, generator)
            )
        except Exception as error:
            if skipping.is_out_of_memory(error):
                raise
            # The moved values may fail a check of the graph's own.
            self._perturbation_error = error.with_traceback(None)
            return
        self._perturbed_runs += 1
        for key, value in outcome.values.items():
            if key in self._judges:
                self._judges[key].learn(value, perturbation.strength)

    def differences(self, outcome: Outcome) -> dict[Key, Difference]:
        """Return how each result differs from eager's, once rounding has been allowed for."""
        found = {key: self._difference(key, outcome) for key in self._judges}
        while wrong_in(found):
            perturbation = next(self._perturbations, None)
            if perturbation is None:
                break
            self._learn_from(perturbation)
            found.update({key: self._difference(key, outcome) for key in wrong_in(found)})
        if wrong_in(found) and self._perturbation_error and not self._perturbed_runs:
            raise self._perturbation_error
        return found

    def _difference(self, key: Key, outcome: Outcome) -> Difference:
        if key not in outcome.values:
            return Difference(float("inf"), "is missing")
        return self._judges[key].difference(outcome.values[key])

    def changes_in_sharing(self, outcome: Outcome) -> Iterator[tuple[Key, Key, bool]]:
        """Yield each pair that shares memory in only one run, and whether that run is eager's."""
        # A dropout that is turned off returns its input in eager, but a copy once compiled.
        has_dropout = any("dropout" in operations.name_of(n) for n in all_nodes(self._graph.module))
        for pair in sorted(outcome.shared ^ self._shared):
            if pair in outcome.shared or not has_dropout:
                yield (*pair, pair in self._shared)


def wrong_in(found: dict[Key, Difference]) -> list[Key]:
    return [key for key, difference in found.items() if difference.share_of_tolerance > 1]


def wait_for_gpu() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.current_stream().synchronize()
