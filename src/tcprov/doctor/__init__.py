"""What `tcprov doctor` finds. `cli/doctor.py` prints it."""
