export TRITON_PTXAS_BLACKWELL_PATH=/srv/cache/tcprov-v1/tools/adapted-ptxas-7cfe82eb5594/bin/ptxas;
export TCPROV_TARGETS='{"name": "tcprov-9d8e3e9b582b", "triton": ["/srv/layers/triton-3.6.0/triton/__init__.py", 1798689036], "driver": null, "gpus": {"107": 100}}';
export TCPROV_SPLIT_PACKED_ADDS=1;
export PYTHONPATH=/srv/tool/lib/python3.11/site-packages/tcprov/activation/carrier;
export TCPROV_CHOICES='{"arch":["107","<operator>"],"driver_cuda":["13.0","<operator>"],"offline":["True","<operator>"]}';
export TCPROV_MANAGED='{"PYTHONPATH":[null,"/srv/tool/lib/python3.11/site-packages/tcprov/activation/carrier"],"TCPROV_CHOICES":[null,"{\"arch\":[\"107\",\"<operator>\"],\"driver_cuda\":[\"13.0\",\"<operator>\"],\"offline\":[\"True\",\"<operator>\"]}"],"TCPROV_SPLIT_PACKED_ADDS":[null,"1"],"TCPROV_TARGETS":[null,"{\"name\": \"tcprov-9d8e3e9b582b\", \"triton\": [\"/srv/layers/triton-3.6.0/triton/__init__.py\", 1798689036], \"driver\": null, \"gpus\": {\"107\": 100}}"],"TRITON_PTXAS_BLACKWELL_PATH":[null,"/srv/cache/tcprov-v1/tools/adapted-ptxas-7cfe82eb5594/bin/ptxas"]}';
