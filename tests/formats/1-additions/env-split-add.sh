export TRITON_PTXAS_PATH=/srv/cache/tcprov-v1/tools/adapted-ptxas-3728a2c028e0/bin/ptxas;
export TCPROV_CHOICES='{"arch":["90","<operator>"],"driver_cuda":["12.9","<operator>"],"offline":["True","<operator>"]}';
export TCPROV_MANAGED='{"TCPROV_CHOICES":[null,"{\"arch\":[\"90\",\"<operator>\"],\"driver_cuda\":[\"12.9\",\"<operator>\"],\"offline\":[\"True\",\"<operator>\"]}"],"TRITON_PTXAS_PATH":[null,"/srv/cache/tcprov-v1/tools/adapted-ptxas-3728a2c028e0/bin/ptxas"]}';
