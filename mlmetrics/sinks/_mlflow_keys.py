"""The keys under which MLflow holds a run's metrics, params and tags, and the way back."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache

from mlmetrics.sinks._text import distinct

LONGEST_KEY = 250
# Followed by the digest at the end of a key, it is the tag that holds the key's true name.
_NAME_TAG = "mlmetrics.name."


class Keys:
    """The keys of one kind in one MLflow run. `held` are those that it already has.

    A file store keeps a key in a file of that name, so it cannot hold both `loss` and `loss/aux`,
    nor on macOS both `loss` and `Loss`. There the later of the two gets another key.
    """

    def __init__(self, held: Iterable[str], is_file_store: Callable[[], bool]) -> None:
        self._is_file_store = is_file_store
        self._chosen: dict[str, str] = {}
        self._held: set[str] = set()
        self._files: set[str] = set()
        self._folders: set[str] = set()
        self.add(held)

    def add(self, keys: Iterable[str]) -> None:
        for key in keys:
            self._held.add(key)
            self._files.add(key.casefold())
            self._folders.update(_folders_of(key.casefold()))

    def of(self, name: str) -> str:
        if name not in self._chosen:
            key = _legal(name)
            # The underscore makes it differ from the name, and so gives it a digest.
            flat = distinct(name, re.sub(r"[^\w -]", "_", name) + "_", LONGEST_KEY)
            if flat in self._held or (self._clashes(key) and self._is_file_store()):
                key = flat
            self._chosen[name] = key
            self.add([key])
        return self._chosen[name]

    def name_tags(self) -> dict[str, str]:
        """The tags that give the name of each key that differs from it."""
        return {_NAME_TAG + key[-8:]: name for name, key in self._chosen.items() if key != name}

    def _clashes(self, key: str) -> bool:
        path = key.casefold()
        is_taken = path in self._files or path in self._folders
        return key not in self._held and (is_taken or not self._files.isdisjoint(_folders_of(path)))


def name_of(key: str, tags: Mapping[str, str]) -> str:
    """The name that the `mlflow` sink has stored under `key`."""
    return tags.get(_NAME_TAG + key[-8:], key) if key[-10:-8] == "__" else key


def _folders_of(path: str) -> list[str]:
    return [path[: match.start()] for match in re.finditer("/", path)]


@lru_cache(maxsize=16384)
def _legal(name: str) -> str:
    # MLflow also refuses what is not a normal relative path: "/a", "a//b", "a/.", "..a".
    legal = re.sub(r"[^\w. /-]", "_", name)
    legal = "/".join(re.sub(r"^\.\.|^\.?$", "_", part) for part in legal.split("/"))
    return distinct(name, legal, LONGEST_KEY)
