name: Tests

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  everything:
    name: Every check, and real torch
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # The tests run the last release from its commit.
      - name: Make room for real environments
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - run: .ci/run

  quick:
    name: ${{ matrix.session }} on ${{ matrix.os }}, Python ${{ matrix.python }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-latest, python: "3.10", session: oldest }
          - { os: ubuntu-latest, python: "3.14", session: tests }
          - { os: macos-latest, python: "3.12", session: tests }
          - { os: windows-latest, python: "3.12", session: tests }
    env:
      PYTHONUTF8: "1" # The tests read and write their samples in the default encoding.
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: python bootstrap.py nox --session ${{ matrix.session }} -- --numprocesses=auto
