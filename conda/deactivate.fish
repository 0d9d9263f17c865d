if set -q TCPROV_MANAGED
    "$CONDA_PREFIX/bin/tcprov" env --shell fish --undo | source
end
