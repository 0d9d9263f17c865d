"""`tcprov verify`, which checks a program's own kernels for miscompiles. Nothing else imports it.

`command.py` starts the program with `shim/` on PYTHONPATH. The shim loads `in_program/` into each
of the program's processes, where the kernels are checked. Each process writes its verdicts to a
file, and `results.py` merges those files when the program has ended.
"""

# This variable holds the JSON of `in_program.records.Settings`.
SETTINGS_VARIABLE = "TCPROV_VERIFY"
