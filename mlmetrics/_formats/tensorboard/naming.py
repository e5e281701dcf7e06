"""Which tags become metrics, and under which names."""

from __future__ import annotations

import posixpath
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from mlmetrics._formats.tensorboard.dialects import Folder, Spelling, Steps, dialect_of
from mlmetrics._formats.tensorboard.options import EventOptions
from mlmetrics._model.names import ALIASES

# A sub-directory and a tag in it.
TagKey = tuple[str, str]


class TagMapping(NamedTuple):
    name: str
    steps: Steps


class Naming:
    """Maps tags to metrics. A tag keeps its first name, and `canonical` never merges two tags."""

    def __init__(self, options: EventOptions, folder: Callable[[str], Folder]) -> None:
        self._options, self._folder = options, folder
        self.known: dict[TagKey, str] = {}
        self.selected: Mapping[TagKey, TagMapping] = {}

    def add(self, series: Iterable[TagKey]) -> None:
        new = {each: posixpath.join(each[0], "") + each[1] for each in series}
        new = {each: name for each, name in new.items() if each not in self.known}
        if not new:
            return
        mappings = {each: TagMapping(name, Steps.UPDATES) for each, name in new.items()}
        if self._options.canonical:
            mappings = self._canonical(new)
        self.known.update((each, mapping.name) for each, mapping in mappings.items())
        chosen = {e: t for e, t in mappings.items() if self._options.selects(t.name, new[e], e[1])}
        self.selected = {**self.selected, **chosen}  # Snapshots hold on to the old one.

    def _canonical(self, new: Mapping[TagKey, str]) -> dict[TagKey, TagMapping]:
        dialects = {name: dialect_of(self._folder(name)) for name in {name for name, _ in new}}
        spellings = {each: dialects[each[0]](each[1]) or Spelling(new[each], "") for each in new}
        # Candidates from the canonical name to the raw tag. A name that two want goes to neither.
        choices = {
            each: (scope + ALIASES.get(metric, metric), scope + metric, new[each])
            for each, (scope, metric, _) in spellings.items()
        }
        taken, names = set(self.known.values()), dict[TagKey, str]()
        for level in range(3):
            waiting = {each: choices[each][level] for each in new if each not in names}
            claims = Counter(waiting.values())
            for each, name in waiting.items():
                if name not in taken and (claims[name] == 1 or name == new[each]):
                    names[each] = name
                    taken.add(name)
        for each in (each for each in new if each not in names):
            numbered = (f"{new[each]}_{number}" for number in range(2, len(taken) + 3))
            names[each] = next(name for name in numbered if name not in taken)
            taken.add(names[each])
        return {each: TagMapping(names[each], spellings[each].steps) for each in new}
