"""The folders that the program will write to, and damage in the caches there.

This only names them. They are checked and moved on every call, in warm/program_folders.py.
"""

from __future__ import annotations

from tcprov.survey.kernel_caches import first_damaged_file
from tcprov.warm import fingerprint, program_folders
from tcprov.warm.program_folders import INDUCTOR, TEMPORARY, TRITON

from .context import Context, Outcome

MAX_MOVES = 10


def check(context: Context) -> Outcome:
    torch = context.machine.torch
    needs = program_folders.also_using(context.folders, TEMPORARY, context.env)
    if torch:
        needs = program_folders.also_using(needs, INDUCTOR, context.env)
        # torch 2.0 asks for the name even where a variable names the folder.
        needs = needs.replace(user_name=torch.release < (2, 1))
    if context.machine.gpus:
        needs = program_folders.also_using(needs, TRITON, context.env)
    return Outcome(folders=needs)


def leave_damaged_caches(context: Context) -> Outcome:
    """Last of all, since earlier parts decide which folders the program will use."""
    needs = context.folders
    for variable in (name for name in (TRITON, INDUCTOR) if name in needs.used):
        for _move in range(MAX_MOVES):  # a clean folder of an earlier move may be damaged by now
            moved, _ = program_folders.repair(needs, context.settings)
            folder = program_folders.folder_of(variable, {**context.env, **moved})
            damaged = folder and first_damaged_file(folder, context.settings.suspects)
            if not damaged:
                break
            needs = needs.replace(
                damaged=[*needs.damaged, (damaged, fingerprint.stamp("file", damaged))]
            )
    return Outcome(folders=needs)
