export TCPROV_SPLIT_PACKED_ADDS=1;
export TCPROV_PATCHES=record;
export TCPROV_CHOICES='{"arch":["90","<operator>"],"driver_cuda":["13.0","<operator>"]}';
export TCPROV_MANAGED='{"TCPROV_CHOICES":[null,"{\"arch\":[\"90\",\"<operator>\"],\"driver_cuda\":[\"13.0\",\"<operator>\"]}"],"TCPROV_PATCHES":[null,"record"],"TCPROV_SPLIT_PACKED_ADDS":[null,"1"]}';
