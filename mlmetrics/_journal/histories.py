"""A journal's points as histories: whole, or part by part in bounded memory."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from functools import cache, cached_property, partial
from itertools import chain, groupby
from operator import attrgetter, itemgetter
from typing import TYPE_CHECKING, Any

from mlmetrics._journal import format, items
from mlmetrics._journal.reader import BLOCK, Block
from mlmetrics._journal.state import FileProgress, JournalState
from mlmetrics._journal.tables import as_points, tables_in
from mlmetrics._model import Attempt
from mlmetrics._model.arrays import joined
from mlmetrics._model.attempts import Cutoff
from mlmetrics._model.columns import numpy_for, rows_of, taken
from mlmetrics._model.history import (
    History,
    Pairs,
    extend_history,
    from_numpy,
    over_columns,
    take_rows,
)

if TYPE_CHECKING:
    from mlmetrics.media._stored import Entry

Chunk = Mapping[str, History]


class JournalHistories:
    """The points within `offsets`, less those that `attempts` supersede.

    Calling it loads whole histories.
    """

    def __init__(
        self, state: JournalState, offsets: list[FileProgress], attempts: Collection[Attempt]
    ) -> None:
        self._state, self._offsets, self._attempts = state, offsets, attempts

    def __call__(self, names: Collection[str] | None, superseded: bool) -> dict[str, History]:
        known = self._state.totals().metrics
        counts = {n: known[n].points for n in (known if names is None else names) if n in known}
        return joined(self.chunks(names, superseded=superseded), counts)

    def media(self, names: Collection[str] | None, superseded: bool) -> list[Entry]:
        from mlmetrics.media._stored import entries_in

        return list(entries_in(self.media_notes(names, superseded), self._state.directory))

    def media_notes(self, names: Collection[str] | None, superseded: bool) -> list[dict[str, Any]]:
        """In the order logged. Those of an attempt's several processes are merged by time."""
        wanted, found = None if names is None else set(names), []
        for number, group in groupby(self._all_media_notes, itemgetter(0)):
            limit_of = cache(partial(items.cutoff_of, () if superseded else self._attempts, number))
            for _, note in group:
                if wanted is None or note["name"] in wanted:
                    limit = limit_of(note["name"])
                    found += [note] if limit is None or note["step"] <= limit else []
        return found

    @cached_property
    def _all_media_notes(self) -> list[tuple[int, dict[str, Any]]]:
        """Each with its attempt. They are kept, since finding them takes reading every record."""
        found: list[tuple[int, dict[str, Any]]] = []
        for number, group in groupby(self._offsets, attrgetter("attempt")):
            files = [
                [n for b in self._state.blocks(file, 0, 4 * BLOCK) for n in items.notes_in(b)]
                for file in group
            ]
            found += ((number, note) for note in heapq.merge(*files, key=itemgetter("time")))
        return found

    def extends(self, earlier: JournalHistories) -> bool:
        """Whether this has all the points of an earlier reading, and any others after them."""
        now = {file.name: file for file in self._offsets}
        last = max((file.attempt for file in earlier._offsets if file.points), default=0)
        before = {file.name: file.points for file in earlier._offsets}
        return (
            self._identity(last) == earlier._identity(last)
            and all(f.name in now and now[f.name].offset >= f.offset for f in earlier._offsets)
            and all(f.points == before.get(f.name, 0) for f in self._offsets if f.attempt < last)
        )

    def chunks(
        self,
        names: Collection[str] | None,
        *,
        superseded: bool = False,
        after: JournalHistories | None = None,
    ) -> Iterator[Chunk]:
        """Consecutive parts of the histories, less what the reading `after` had.

        A metric that several processes of an attempt logged comes in one part, merged by time.
        """
        starts = {file.name: file.offset for file in after._offsets} if after else {}
        wanted = None if names is None else set(names)
        ahead = [file for file in self._offsets if file.offset > starts.get(file.name, 0)]
        numpy = numpy_for(sum(f.offset - starts.get(f.name, 0) for f in ahead) // format.SIZE)
        for number, group in groupby(ahead, attrgetter("attempt")):
            cutoff = Cutoff() if superseded else self._cutoff(number)
            files = [(file, self._names(file, wanted)) for file in group]
            owners = Counter(name for _, own in files for name in set(own.values()))
            shared: dict[str, list[History]] = {name: [] for name, n in owners.items() if n > 1}
            for file, own in files:
                held: dict[str, History] = {}
                by_limit: dict[int | None, dict[int, str]] = {}
                for key, name in own.items():
                    by_limit.setdefault(cutoff.of(name), {})[key] = name
                start = starts.get(file.name, 0)
                parts = (self._read(file, start, some, at, numpy) for at, some in by_limit.items())
                for chunk in chain.from_iterable(parts):
                    for name in shared.keys() & chunk.keys():
                        extend_history(held.setdefault(name, History()), chunk.pop(name))
                    yield chunk
                for name, history in held.items():
                    shared[name].append(history)
            by_time = partial(heapq.merge, key=attrgetter("timestamp"))
            yield {name: History(by_time(*parts)) for name, parts in shared.items() if parts}

    def _cutoff(self, number: int) -> Cutoff:
        return next((a.cutoff for a in self._attempts if a.in_journal == number), Cutoff())

    def _identity(self, attempt: int) -> list[tuple[float, Cutoff]]:
        """What tells the run from another of its id, and how far its attempts are superseded."""
        return [(a.start, a.cutoff) for a in self._attempts if 0 < (a.in_journal or 0) <= attempt]

    def _names(self, file: FileProgress, wanted: set[str] | None) -> dict[int, str]:
        with self._state.lock:
            return {n: name for n, name in file.names.items() if wanted is None or name in wanted}

    def _read(
        self, file: FileProgress, start: int, names: dict[int, str], limit: int | None, numpy: Any
    ) -> Iterator[dict[str, History]]:
        if not names:
            return
        split = _NumpySplitter(numpy, names, limit) if numpy else partial(_split, names, limit)
        for block in self._state.blocks(file, start, 4 * BLOCK if numpy else BLOCK, names):
            tables, records = tables_in(block, names)
            found = split(records) if records else {}
            for table in filter(None, (table.up_to(limit) for table in tables)):
                found.update((number, table.history(number)) for number in table.numbers)
            yield {names[number]: found[number] for number in sorted(found)}


def read_histories(
    state: JournalState,
    offsets: list[FileProgress],
    attempts: Collection[Attempt],
    names: Collection[str] | None = None,
) -> dict[str, History]:
    """The points within `offsets`, less those that `attempts` supersede."""
    if names is not None and not names:
        return {}
    return JournalHistories(state, offsets, attempts)(names, False)


def pairs_in(block: Block, names: Mapping[int, str]) -> Pairs:
    numbers, points = _columns(as_points(block))
    try:
        return Pairs(list(map(names.__getitem__, numbers)), points)
    except KeyError:  # Damage has taken a name's note.
        kept = [row for row, number in enumerate(numbers) if number in names]
        return Pairs([names[numbers[row]] for row in kept], take_rows(points, kept))


def _columns(records: bytes) -> tuple[Any, History]:
    records = format.points_in(records)
    points = over_columns(*(format.column(records, *at) for at in (("q", 16), ("d", 8), ("d", 0))))
    return format.column(records, "H", 24), points


def _split(names: Mapping[int, str], limit: int | None, records: bytes) -> dict[int, History]:
    """The points of each of `names`, up to step `limit`."""
    numbers, points = _columns(records)
    if limit is not None and points and max(points.steps) > limit:
        kept = [row for row, step in enumerate(points.steps) if step <= limit]
        numbers, points = taken(numbers, kept), take_rows(points, kept)
    return {n: take_rows(points, rows) for n, rows in rows_of(numbers) if n in names}


class _NumpySplitter:
    """Does what `_split` does, with numpy."""

    def __init__(self, numpy: Any, names: Mapping[int, str], limit: int | None) -> None:
        self._numpy, self._names, self._limit = numpy, names, limit
        self._is_wanted = numpy.zeros(1 << 16, bool)
        self._is_wanted[list(names)] = True

    def __call__(self, records: bytes) -> dict[int, History]:
        numpy, names = self._numpy, self._names
        # A record is a time, a value, a step, and a tag with a checksum.
        words = numpy.frombuffer(records, "<i8").astype("i8", copy=False).reshape(-1, 4)
        tags = words[:, 3].astype("u4")
        if turn := self._turn(words, tags):
            rows = ((number, words[first :: len(turn)]) for first, number in enumerate(turn))
            return {number: _history_of(own) for number, own in rows if number in names}
        kinds, numbers = (tags >> 24).astype("u1"), tags.astype("u2")
        kept = (kinds == format.POINT) | (kinds == format.POINT_AND_MORE)
        kept &= numbers == next(iter(names)) if len(names) == 1 else self._is_wanted.take(numbers)
        if self._limit is not None:
            kept &= words[:, 2] <= self._limit
        if len(names) > 1 or not kept.all():
            rows = numpy.flatnonzero(kept)
            if len(names) > 1:
                rows = rows[numbers[rows].argsort(kind="stable")]
            words, numbers = words.take(rows, axis=0), numbers[rows]
        if not len(numbers):
            return {}
        points = _history_of(words)
        starts = [0, *(numpy.flatnonzero(numbers[1:] != numbers[:-1]) + 1).tolist()]
        parts = zip(numbers[starts].tolist(), starts, [*starts[1:], None], strict=True)
        return {number: points[start:stop] for number, start, stop in parts}

    def _turn(self, words: Any, tags: Any) -> list[int]:
        """The names' numbers, if all records are points that count, of the same names in turn.

        Most loops log so, and then no record has to be moved.
        """
        period = int((tags[1:] == tags[0]).argmax()) + 1 if len(tags) > 1 else 1
        if not (tags[period:] == tags[:-period]).all():
            return []
        kinds, numbers = (tags[:period] >> 24).tolist(), tags[:period].astype("u2").tolist()
        are_points = set(kinds) <= {format.POINT, format.POINT_AND_MORE}
        all_count = self._limit is None or words[:, 2].max() <= self._limit
        return numbers if are_points and all_count and len(set(numbers)) == period else []


def _history_of(words: Any) -> History:
    return from_numpy((words[:, 2], words[:, 1].view("d"), words[:, 0].view("d")))
