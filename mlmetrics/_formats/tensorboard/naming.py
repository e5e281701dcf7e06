"""Which tags become metrics, and under which names."""

from __future__ import annotations

import posixpath
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple, TypeVar

from mlmetrics._formats.tensorboard.dialects import Folder, Spelling, Steps, dialect_of
from mlmetrics._formats.tensorboard.options import EventOptions
from mlmetrics._model.names import ALIASES

# A sub-directory and a tag in it.
TagKey = tuple[str, str]
_Key = TypeVar("_Key")


class TagMapping(NamedTuple):
    name: str
    steps: Steps


class Naming:
    """Maps tags to metrics. A tag keeps its first name, and `canonical` never merges two tags."""

    def __init__(self, options: EventOptions, folder: Callable[[str], Folder]) -> None:
        self._options, self._folder = options, folder
        self.known: dict[TagKey, str] = {}
        self._results: set[TagKey] = set()
        self.selected: Mapping[TagKey, TagMapping] = {}

    def add(self, series: Iterable[TagKey], hparams_folders: Collection[str] = ()) -> None:
        """The tags of `hparams_folders` are named as if they were in the folder above."""
        new = {each: _joined(*each) for each in series if each not in self.known}
        if not new:
            return
        self._results.update(each for each in new if each[0] in hparams_folders)
        new = {each: name for each, name in new.items() if each not in self._results}
        mappings = {each: TagMapping(name, Steps.UPDATES) for each, name in new.items()}
        if self._options.canonical:
            mappings = self._canonical(new)
        self.known.update((each, mapping.name) for each, mapping in mappings.items())
        curves = {name for each, name in self.known.items() if each not in self._results}
        for each in self._results:
            parent, tag = posixpath.dirname(each[0]), each[1]
            # A result is at step 0, so it must not join a curve, even one that begins later.
            name = _joined(parent, f"hparams/{tag}" if _joined(parent, tag) in curves else tag)
            new[each], self.known[each], mappings[each] = (
                name,
                name,
                TagMapping(name, Steps.UPDATES),
            )
        chosen = {e: t for e, t in mappings.items() if self._options.selects(t.name, new[e], e[1])}
        self.selected = {**self.selected, **chosen}  # Snapshots hold on to the old one.

    def _canonical(self, new: Mapping[TagKey, str]) -> dict[TagKey, TagMapping]:
        dialects = {name: dialect_of(self._folder(name)) for name in {name for name, _ in new}}
        spellings = {each: dialects[each[0]](each[1]) or Spelling(new[each], "") for each in new}
        wanted = {each: (new[each], spellings[each]) for each in new}
        names = canonical_names(wanted, set(self.known.values()))
        return {each: TagMapping(names[each], spellings[each].steps) for each in new}


def _joined(folder: str, tag: str) -> str:
    return posixpath.join(folder, "") + tag


def canonical_names(
    series: Mapping[_Key, tuple[str, Spelling | None]], taken: set[str]
) -> dict[_Key, str]:
    """A name for each series, from its raw name and its spelling. Each is added to `taken`."""
    # Candidates from the canonical name to the raw one. A name that two want goes to neither.
    choices = {}
    for key, (raw, spelling) in series.items():
        scope, metric, _ = spelling or Spelling(raw, "")
        choices[key] = scope + ALIASES.get(metric, metric), scope + metric, raw
    names: dict[_Key, str] = {}
    for level in range(3):
        waiting = {key: choices[key][level] for key in series if key not in names}
        claims = Counter(waiting.values())
        for key, name in waiting.items():
            if name not in taken and (claims[name] == 1 or name == series[key][0]):
                names[key] = name
                taken.add(name)
    for key in (key for key in series if key not in names):
        numbered = (f"{series[key][0]}_{number}" for number in range(2, len(taken) + 3))
        names[key] = next(name for name in numbered if name not in taken)
        taken.add(names[key])
    return names
