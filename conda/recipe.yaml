# Built by `make conda`, which takes the version from the source.
package:
  name: tcprov
  version: ${{ env.get("TCPROV_BUILD_VERSION") }}

source:
  path: ..

build:
  noarch: python
  python:
    entry_points:
      - tcprov = tcprov.cli:main
  script: |
    python -m pip install . --no-deps --no-build-isolation
    install -D -m 755 conda/post-link.sh "$PREFIX/bin/.tcprov-post-link.sh"
    install -D -m 755 conda/pre-unlink.sh "$PREFIX/bin/.tcprov-pre-unlink.sh"
    for shell in sh fish; do
      install -D -m 644 "conda/activate.$shell" "$PREFIX/etc/conda/activate.d/zz-tcprov.$shell"
      install -D -m 644 "conda/deactivate.$shell" "$PREFIX/etc/conda/deactivate.d/zz-tcprov.$shell"
    done

requirements:
  host:
    - python >=3.10
    - hatchling >=1.26
    - pip
  run:
    - python >=3.10
    - click >=8.0
    - conda-package-streaming >=0.5
    - filelock >=3.3
    - packageurl-python >=0.17.3
    - packaging >=21.0
    - platformdirs >=2.4
    - requests >=2.31,!=2.32.0,!=2.32.1,!=2.32.2
    - ruamel.yaml >=0.17
    - tomli >=1.2
    # A noarch package has one list for every Python, so it takes the floor that 3.13 needs.
    - truststore >=0.9
    - urllib3 >=1.26.5

about:
  summary: Makes torch.compile and Triton work on the machine you have
  license: MIT
  license_file: LICENSE
