# Applies tcprov's repair. Installed under a name that sorts last, to see what other packages set.
_tcprov_code=$("$CONDA_PREFIX/bin/tcprov" env --shell sh --if-needed </dev/null) && eval "$_tcprov_code"
unset _tcprov_code
