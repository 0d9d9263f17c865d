"""`tcprov verify`, which checks a program's own kernels for miscompiles. Nothing else imports it.

`command.py` starts the program with TCPROV_VERIFY set. `activation/startup.py` then loads
`in_program/` into each of the program's processes, where the kernels are checked. Each process
writes its verdicts to a file, and `results.py` merges those files when the program has ended.
"""
