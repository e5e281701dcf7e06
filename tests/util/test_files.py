"""Files that are replaced whole."""

import os
from pathlib import Path
from types import SimpleNamespace

from mlmetrics._util import files


def test_windows_is_asked_again_while_a_reader_has_the_file_open(monkeypatch):
    refusals, replace = [PermissionError()] * 3, os.replace

    def as_windows(*paths):
        if refusals:
            raise refusals.pop()
        replace(*paths)

    monkeypatch.setattr(files, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(os, "replace", as_windows)
    files.store(Path("state"), [1])
    assert files.load(Path("state")) == [1] and os.listdir() == ["state"]
