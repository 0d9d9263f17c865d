"""A stand-in for torch and for tcprov's checks, so that the guard's rules run in milliseconds."""

import contextlib
import copy
import importlib
import sys
from types import ModuleType, SimpleNamespace

import lab

PACKAGE = "_tcprov_under_test"


class Tensor:
    def __init__(self, device, requires_grad):
        self.device, self.requires_grad = SimpleNamespace(type=device), requires_grad


class Graph:
    """A GraphModule with one operation. Like the real one, it is changed by every attempt."""

    def __init__(self, device="cuda", trains=False):
        meta = {"example_value": Tensor(device, trains)}
        self.graph = SimpleNamespace(nodes=[SimpleNamespace(op="call", target=abs, meta=meta)])
        self.is_used = False


def fault(feature="triton", **changes):
    flags = dict.fromkeys(("is_fatal", "can_be_fetched", "is_told", "is_doubtful"), False)
    words = {"code": "a-code", "message": f"{feature} is broken.", "hint": None, "evidence": None}
    return {"feature": feature, **words, **flags, **changes}


class Program:
    """A process with a fresh copy of the guard.

    `errors` holds what Inductor's next attempts raise, and `answers` what the next checks find.
    """

    def __init__(self, monkeypatch):
        self.errors, self.answers = [], []
        self.attempts, self.questions, self.fallbacks = [], [], []
        self.autograd = self._module(monkeypatch, "torch._functorch.config")
        self.autograd.force_non_lazy_backward_lowering = False
        self.autograd.graphsafe_rng_functionalization = True
        self.autograd.patch = self._patch
        self.translator = SimpleNamespace(one_graph=False)
        self.torch = self._module(monkeypatch, "torch")
        self._fill_torch()
        self.common = self._module(monkeypatch, "torch._dynamo.backends.common")
        self.common.aot_module_simplified = lambda graph, bw_compiler: bw_compiler
        self._module(monkeypatch, "torch._inductor.metrics").generated_kernel_count = 1
        self._module(monkeypatch, PACKAGE).__path__ = [str(lab.ROOT / "src/tcprov")]
        self.activation = importlib.import_module(f"{PACKAGE}.activation")
        self.module("graphs").copy_of = copy.deepcopy

    def module(self, name):
        return importlib.import_module(f"{PACKAGE}.activation.guard.{name}")

    def _module(self, monkeypatch, name):
        monkeypatch.setitem(sys.modules, name, ModuleType(name))
        return sys.modules[name]

    def _fill_torch(self):
        def disable(function):
            function.is_hidden_from_dynamo = True
            return function

        class Wrapper:
            def __init__(wrapper, **options):
                wrapper.config = options

            def __call__(wrapper, graph, inputs):
                self.inductor(graph, inputs)
                self.backward = self.common.aot_module_simplified(graph, bw_compiler=self.inductor)
                return "inductor"

        translators = SimpleNamespace(current_tx=lambda: self.translator)
        self.torch.Tensor, self.torch._TorchCompileInductorWrapper = Tensor, Wrapper
        self.torch.distributed = SimpleNamespace(is_available=bool)
        self.torch.is_grad_enabled = bool
        self.torch._dynamo = SimpleNamespace(
            config=SimpleNamespace(suppress_errors=False),
            disable=disable,
            symbolic_convert=SimpleNamespace(InstructionTranslator=translators),
            backends=SimpleNamespace(registry=SimpleNamespace(lookup_backend=self._backend)),
        )

    @contextlib.contextmanager
    def _patch(self, name, value):
        former = getattr(self.autograd, name)
        setattr(self.autograd, name, value)
        try:
            yield
        finally:
            setattr(self.autograd, name, former)

    def inductor(self, graph, inputs):
        assert not graph.is_used
        graph.is_used = True
        includes_backward = getattr(self.autograd, "force_non_lazy_backward_lowering", False)
        self.attempts.append("with backward" if includes_backward else "plain")
        if self.errors:
            raise self.errors.pop(0)
        return "inductor"

    def _backend(self, name):
        def compile_graph(graph, inputs):
            assert not graph.is_used
            self.fallbacks.append(self.autograd.graphsafe_rng_functionalization)
            return name

        return compile_graph

    def _guard_config(self, faults=(), fallback="aot_eager", ptxas="/first", env=None):
        where = self.module("recheck")._host_fingerprint({})
        guard_config = {
            "fallback": fallback,
            "backend": fallback,
            "faults": list(faults),
            "host_fingerprint": where,
        }
        return {**guard_config, "tools": [], "expires": None, "is_quick": False, "ptxas": [ptxas]}

    def _ask(self, question):
        self.questions.append(copy.deepcopy(question))
        found = dict(self.answers.pop(0)) if self.answers else {}
        report = {"status": found.pop("status", "ready"), "env": found.get("env", {})}
        guard_config = self._guard_config(fallback=question["fallback"], **found)
        return {"report": {**report, "findings": []}, "guard_config": guard_config}

    def activate(self, *faults, fallback="aot_eager"):
        self.activation.apply({}, self._guard_config(faults, fallback), self._ask)

    def compile(self, graph=None, **options):
        return self.torch._TorchCompileInductorWrapper(**options)(graph or Graph(), [])
