name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  make:
    name: make ${{ matrix.target }}
    strategy:
      fail-fast: false
      matrix:
        # A change gets the tests. Each week: the frameworks' newest releases, and coverage.
        target: >-
          ${{ fromJSON((github.event_name == 'push' || github.event_name == 'pull_request')
          && '["test"]' || '["newest", "coverage"]') }}
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          # The last is the default.
          python-version: |
            3.10
            3.12
            3.13
            3.11
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Allow `unshare -rm`, with which tests make a failing disk
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: make ${{ matrix.target }}
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() && matrix.target != 'newest' }}
        with:
          name: ${{ matrix.target == 'test' && 'site' || 'coverage' }}
          path: .venv/${{ matrix.target == 'test' && 'site' || 'coverage' }}/html
          include-hidden-files: true
