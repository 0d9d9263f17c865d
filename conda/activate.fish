"$CONDA_PREFIX/bin/tcprov" env --shell fish --if-needed </dev/null | source
true
