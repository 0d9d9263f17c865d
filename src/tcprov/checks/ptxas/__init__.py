"""A ptxas for each of Triton's variables: keep it, point to another, copy one, or download one.

Triton reads one variable for each kind of GPU. Here a `Slot` is such a variable with its GPUs, and
a `Requirement` is a slot with all that its ptxas must satisfy. A `Route` is a way through the
adapter: the target that Triton is given, the assembler, and the assembler's target.

    trials.py         the checks, and the loop that proposes and tests candidates
    without_torch.py  the part of the quick smoke test that tries ptxas
    real.py           real releases as candidates; `search` keeps their state and applies choices
    adapter.py        the adapter's routes as candidates; `routes` lists them
    find.py           the requirements, and every ptxas on the machine
    fit.py            whether one ptxas meets a requirement; `choose` picks the best, with no I/O
    findings.py       what the user is told
"""

from .review import review
from .search import RECIPE
from .trials import check, rule_out
from .without_torch import KernelsWithoutTorch

RECIPES = (RECIPE,)

__all__ = [
    "RECIPES",
    "KernelsWithoutTorch",
    "check",
    "review",
    "rule_out",
]
