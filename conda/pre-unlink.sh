#!/bin/sh
# The hook is not in the package's file list, so conda would leave it behind. This also runs before
# an update, so its options are put aside, and post-link.sh installs it again.
PUT_ASIDE='
import json, sys
finders = [finder for finder in sys.meta_path if type(finder).__module__ == "_tcprov_hook"]
if finders:
    with open(sys.prefix + "/.tcprov-hook.json", "w") as file:
        json.dump(finders[0].config["options"], file)
'
TCPROV_DISABLE='' "$PREFIX/bin/python" -I -c "$PUT_ASIDE" </dev/null >/dev/null 2>&1
for site in "$PREFIX"/lib/python*/site-packages; do
  rm -f "$site"/tcprov-hook.pth "$site"/tcprov-hook.start "$site/_tcprov_hook.py" "$site"/__pycache__/_tcprov_hook.*
done
exit 0
