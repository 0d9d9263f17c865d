if [ -n "${TCPROV_MANAGED:-}" ]; then
  _tcprov_code=$("$CONDA_PREFIX/bin/tcprov" env --shell sh --undo) && eval "$_tcprov_code"
  unset _tcprov_code
fi
