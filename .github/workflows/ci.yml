name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest]
        python: ["3.11", "3.14"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - if: runner.os == 'macOS'
        run: brew install espeak-ng ffmpeg
      - run: bash .ci/run
      # The tests script the host's figures, so this is where each system's own probe meets a real server.
      - run: .venv/bin/campaign doctor
      - run: make run
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: run-${{ matrix.os }}-${{ matrix.python }}
          path: runs/*/*.json*
