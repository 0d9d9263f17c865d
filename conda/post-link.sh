#!/bin/sh
# Always exits 0: after a failing script, conda deletes the user's new environment.

# pre-unlink.sh has put the hook's options aside, or null if there was no hook. After an update the
# hook is as it was, and a hook that the user removed stays removed. Options that were put aside
# long ago were left by a removal, and this is then a new install.
RESTORE='
import json, os, sys, time
aside = sys.prefix + "/.tcprov-hook.json"
options, age = json.load(open(aside)), time.time() - os.stat(aside).st_mtime
os.remove(aside)
if options is not None and age > 3600:
    sys.exit(1)
if options is not None:
    import tcprov.hook
    tcprov.hook.install(sys.executable, options)
'
if "$PREFIX/bin/python" -I -c "$RESTORE" </dev/null >/dev/null 2>&1; then
  export TCPROV_NO_PERSIST=1
fi

# Python keeps the time limit, since slim images may lack timeout(1).
ENSURE='
import glob, os, subprocess, sys

later = "It will check again when this environment is activated."
sites = glob.escape(sys.prefix) + "/lib/python*/site-packages/"
if not glob.glob(sites + "torch") + glob.glob(sites + "triton"):
    from tcprov.options.resolve import declines_hook, is_disabled
    if not declines_hook() and not is_disabled():
        install = ["-I", "-m", "tcprov", "hook", "install", "--python", sys.executable]
        said = subprocess.run([sys.executable, *install], capture_output=True, text=True).stdout
        print("tcprov:", said, end="", flush=True)
    sys.exit("tcprov: neither torch nor Triton is installed yet. " + later)
limit = os.environ.get("TCPROV_POST_LINK_SECONDS", "").strip()
limit = int(limit) if limit.isdecimal() else 90
command = [sys.executable, "-I", "-m", "tcprov", "ensure", "--python", sys.executable]
try:
    run = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=limit)
except subprocess.TimeoutExpired:
    sys.exit(f"tcprov: the check took more than {limit} s, and was stopped. {later}")
lines = run.stdout.splitlines() or run.stderr.splitlines()[-1:]
print("tcprov:", "\n".join(lines))
'
(
  CONDA_PREFIX=$PREFIX PATH=$PREFIX/bin:$PATH "$PREFIX/bin/python" -I -c "$ENSURE"
) </dev/null >>"$PREFIX/.messages.txt" 2>&1
exit 0
