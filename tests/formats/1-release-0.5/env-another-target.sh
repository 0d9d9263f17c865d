export TRITON_PTXAS_BLACKWELL_PATH=/srv/cache/tcprov-v1/tools/adapted-ptxas-9b095a1a9636/bin/ptxas;
export TCPROV_TARGETS='{"name": "tcprov-2db1600aeb6a", "triton": ["/srv/layers/triton-3.6.0/triton/__init__.py", 1798744673], "driver": null, "gpus": {"107": 100}}';
export TCPROV_SPLIT_PACKED_ADDS=1;
export TCPROV_CHOICES='{"arch":["107","<operator>"],"driver_cuda":["13.0","<operator>"],"offline":["True","<operator>"]}';
export TCPROV_MANAGED='{"TCPROV_CHOICES":[null,"{\"arch\":[\"107\",\"<operator>\"],\"driver_cuda\":[\"13.0\",\"<operator>\"],\"offline\":[\"True\",\"<operator>\"]}"],"TCPROV_SPLIT_PACKED_ADDS":[null,"1"],"TCPROV_TARGETS":[null,"{\"name\": \"tcprov-2db1600aeb6a\", \"triton\": [\"/srv/layers/triton-3.6.0/triton/__init__.py\", 1798744673], \"driver\": null, \"gpus\": {\"107\": 100}}"],"TRITON_PTXAS_BLACKWELL_PATH":[null,"/srv/cache/tcprov-v1/tools/adapted-ptxas-9b095a1a9636/bin/ptxas"]}';
