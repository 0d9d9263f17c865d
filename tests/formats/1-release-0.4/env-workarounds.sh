export TCPROV_SPLIT_PACKED_ADDS=1;
export PYTHONPATH=/srv/tool/lib/python3.11/site-packages/tcprov/activation/carrier;
export TCPROV_CHOICES='{"arch":["90","<operator>"],"driver_cuda":["13.0","<operator>"]}';
export TCPROV_MANAGED='{"PYTHONPATH":[null,"/srv/tool/lib/python3.11/site-packages/tcprov/activation/carrier"],"TCPROV_CHOICES":[null,"{\"arch\":[\"90\",\"<operator>\"],\"driver_cuda\":[\"13.0\",\"<operator>\"]}"],"TCPROV_SPLIT_PACKED_ADDS":[null,"1"]}';
