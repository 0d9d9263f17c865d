name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    container:
      # Some tests need Debian's own Python and packages, and some make private mounts.
      image: python:3.11-bookworm
      options: --privileged --init
      # The tests' downloads need about 30 GB, which only the runner's second disk has free.
      volumes:
        - /mnt:/scratch
    env:
      TCPROV_TEST_CACHE: /scratch/tests
      UV_CACHE_DIR: /scratch/uv
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0  # a test runs the last release
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - run: git config --global --add safe.directory '*'
      - run: .ci/run
