#!/bin/sh
# The hook is not in the package's file list, so conda would leave it behind. This also runs before
# an update, so its options are put aside for post-link.sh, or null if there is no hook.
REMOVE='
import json, sys
from tcprov import hook
environment = hook.Environment.own()
installed = hook.find(environment)
with open(sys.prefix + "/.tcprov-hook.json", "w") as file:
    json.dump(installed and installed.options, file)
hook.remove(environment)
'
"$PREFIX/bin/python" -I -c "$REMOVE" </dev/null >/dev/null 2>&1
# If Python or a dependency is gone already, the hook must still not be left.
for site in "$PREFIX"/lib/python*/site-packages; do
  rm -f "$site"/tcprov-hook.pth "$site"/tcprov-hook.start "$site/_tcprov_hook.py" "$site"/__pycache__/_tcprov_hook.*
done
exit 0
