"""`tcprov verify`, which checks a program's own graphs and kernels. Nothing else imports it.

`command.py` starts the program with TCPROV_VERIFY set. `activation/startup.py` then loads
`in_program/` into each of the program's processes, where the checks are made. Each process
writes its verdicts to a file, and `results.py` merges those files when the program has ended.
"""
