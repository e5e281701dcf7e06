# A GitHub Actions workflow that trains every night and fails on a regression. Copy it to
# .github/workflows/ of a repository that has train.py, gate.json and a requirements.txt.
name: nightly
on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:
permissions:
  contents: read
concurrency: nightly
jobs:
  train:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install -r requirements.txt
      # The earlier runs. A cache that goes unused for a week is removed, and the history with it.
      - uses: actions/cache/restore@v4
        with:
          path: .mlmetrics
          key: runs-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: runs-
      - name: Train
        run: python train.py --seed "$GITHUB_RUN_NUMBER"
      - name: Check
        run: mlmetrics check --job nightly --config gate.json --junit report.xml
      - uses: actions/cache/save@v4
        if: always()
        with:
          path: .mlmetrics
          key: runs-${{ github.run_id }}-${{ github.run_attempt }}
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: report
          path: report.xml
