# `make hooks` installs these. They are the programs of `make lint`, so the two always agree.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/full/bin/ruff check --force-exclude
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: .venv/full/bin/ruff format --force-exclude
        language: system
        types_or: [python, markdown]
      - id: mypy
        name: mypy
        entry: .venv/full/bin/mypy
        language: system
        files: ^(mlmetrics/|pyproject\.toml$)
        pass_filenames: false
      - id: lint-imports
        name: import-linter
        entry: .venv/full/bin/lint-imports
        language: system
        files: ^(mlmetrics/|pyproject\.toml$)
        pass_filenames: false
