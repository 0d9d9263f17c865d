"""A real repair that needs no GPU: Triton 3.4.0 for a DGX Spark (sm_121). Run by `make run`."""

import os
import subprocess
import sys
import tempfile

import lab

with tempfile.TemporaryDirectory() as folder:
    print("Fetching Triton 3.4.0 (156 MB, once) for a real repair that needs no GPU.", flush=True)
    python = lab.environment(f"{folder}/env", lab.triton("3.4.0"))
    witness = [python, lab.ROOT / "tests/witness.py", "121"]
    env = {**os.environ, "TCPROV_CACHE_DIR": f"{folder}/cache"}
    options = ["--python", python, "--arch", "sm_121", "--driver-cuda", "13.0", "--no-system"]
    tcprov = [sys.executable, "-m", "tcprov"]

    print("\nTriton 3.4.0 compiles a kernel for sm_121:", flush=True)
    broken = subprocess.run(witness, capture_output=True, text=True)
    print(*[line for line in broken.stderr.splitlines() if "ptxas fatal" in line][:1])
    print("\n$ tcprov ensure --arch sm_121 --driver-cuda 13.0", flush=True)
    subprocess.run([*tcprov, "ensure", "--no-persist", *options], env=env, check=True)
    print("\nUnder `tcprov run`, the same kernel compiles with:", flush=True)
    subprocess.run([*tcprov, "run", *options, "--", *witness], env=env, check=True)
    print(
        "\nRepaired. To check your own: .venv/bin/tcprov ensure --python PATH/TO/YOUR/ENVIRONMENT"
    )
