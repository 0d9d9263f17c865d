"""A ptxas for each of Triton's variables: keep it, point to another, copy one, or download one.

Five words are used in this folder:

    slot       one variable that Triton reads, the GPUs behind it, and what it resolves to now
    demand     a slot, what its ptxas must satisfy, and what the smoke test has shown so far
    objection  why a ptxas cannot serve a demand, with a finding's code for it
    flaw       an objection that is borne where no other ptxas can be had, such as a failing tl.dot
    route      a way to a cubin through the adapter: Triton's target, the assembler, and its target

`find` looks around the machine; `fit` and `choose` decide, with no I/O; `obtain` carries a choice
out; `prove` tests it, and chooses again; `explain` puts the result into words. Where no ptxas
serves as it is, `routes` lists the other ways and `adapt` tries them.
"""

from .kernel_tests import start_quick_tests
from .loop import check, rule_out, test_quickly
from .review import review
from .search import RECIPE

RECIPES = (RECIPE,)

__all__ = ["RECIPES", "check", "review", "rule_out", "start_quick_tests", "test_quickly"]
