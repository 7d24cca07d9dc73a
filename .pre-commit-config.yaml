repos:
  - repo: local
    hooks:
      - id: lint
        name: ruff, mypy, import layers and migrations
        entry: make lint
        language: system
        types_or: [python, toml]
        pass_filenames: false
