#!/bin/sh
# Always exits 0: after a failing script, conda deletes the user's new environment.

# What pre-unlink.sh put aside long ago was left by a removal, not by an update.
RESTORE='
import json, os, sys, time
aside = sys.prefix + "/.tcprov-hook.json"
if time.time() - os.stat(aside).st_mtime < 3600:
    import tcprov.hook
    tcprov.hook.install(sys.executable, json.load(open(aside)))
os.remove(aside)
'
"$PREFIX/bin/python" -I -c "$RESTORE" </dev/null >/dev/null 2>&1

# Python keeps the time limit, since slim images may lack timeout(1).
ENSURE='
import glob, os, subprocess, sys

later = "It will check again when this environment is activated."
sites = glob.escape(sys.prefix) + "/lib/python*/site-packages/"
if not glob.glob(sites + "torch") + glob.glob(sites + "triton"):
    sys.exit("tcprov: neither torch nor Triton is installed yet. " + later)
limit = os.environ.get("TCPROV_POST_LINK_SECONDS", "").strip()
limit = int(limit) if limit.isdecimal() else 90
command = [sys.executable, "-I", "-m", "tcprov", "ensure", "--python", sys.executable]
try:
    run = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=limit)
except subprocess.TimeoutExpired:
    sys.exit(f"tcprov: the check took more than {limit} s, and was stopped. {later}")
lines = run.stdout.splitlines() or run.stderr.splitlines()[-1:]
print("tcprov:", "\n".join(line for line in lines[:8] if not line.startswith("To use it")))
'
(
  CONDA_PREFIX=$PREFIX PATH=$PREFIX/bin:$PATH "$PREFIX/bin/python" -I -c "$ENSURE"
) </dev/null >>"$PREFIX/.messages.txt" 2>&1
exit 0
