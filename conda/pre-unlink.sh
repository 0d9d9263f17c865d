#!/bin/sh
# The hook is not in the package's file list, so conda would leave it behind.
for site in "$PREFIX"/lib/python*/site-packages; do
  rm -f "$site/tcprov-hook.pth" "$site/_tcprov_hook.py" "$site"/__pycache__/_tcprov_hook.*
done
exit 0
