"""Which runs are repeats of one configuration."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from mlmetrics._model import NotFound
from mlmetrics._model.measures import words
from mlmetrics._model.values import as_number, differing_params, param_key
from mlmetrics._model.where import ABSENT, lookup
from mlmetrics._util.log import short_repr
from mlmetrics.analysis._wording import param_values
from mlmetrics.readers import RunView

# Each run's value of one param, or ABSENT.
_Column = list[Any]

# These are matched against a param's words, as in "trainer default root dir".
_SEED = re.compile(r"\b(seeds?\d*|random state|rng|prng key|seed (\d+|value|id|everything))$")
_FOLD = re.compile(r"(?<!\bn )(?<!\bk )(?<!\bnum )\bfold( (id|idx|index))?$")
_BOOKKEEPING = re.compile(
    r"\b(out|outputs?|log|logs|logging|save|saving|run|work|working|results?|checkpoints?|exp"
    r"|experiment|tensorboard|tb|wandb|default root|tmp|temp|trial|cache) ?(dir|directory|folder)$"
    r"|\b(out|output|log|save|results?|tensorboard) ?(path|file)$"
    r"|\b(run|trial|job|task array|slurm \w+|wandb|process) (id|index|idx|number|num|uuid)$"
    r"|\b(run|trial|wandb) name$|^(trial|run|repeat|rep|replicate)$"
    r"|(^|\b(run|launch|creation) )date ?(time)?$"
    r"|\b(time ?stamp|(start|launch|end) time|(created|started)( at)?|uuid"
    r"|hostname|host|pid|port|local rank|(gpu|device|cuda) (id|index)|visible devices)$"
)
_NAMING = re.compile(
    r"(name|\bid|dir|directory|path|folder|file|\btags?|label|comment|notes?|description|prefix"
    r"|suffix|url|\bout|output|\bexp|experiment|\bdevice|\bnode|command|argv)$"
)
_SUBJECT = re.compile(
    r"\b(model|arch\w*|backbone|encoder|data\w*|env|task|algo\w*|method|optim\w*|scheduler|loss"
    r"|activation|tokenizer|pretrained|config|policy|agent)\b"
)
_STAMP = re.compile(
    r"\d{4}-?\d\d-?\d\d[T_ /-]?\d\d[:_-]?\d\d|(?<!\d)1\d{9}|[0-9a-f]{8}-[0-9a-f]{4}-"
)
_DEVICE = re.compile(r"(cuda|gpu|xpu|npu):\d+")
_SEED_IN_TEXT = re.compile(r"(?i)[-_/. ]?(?<![a-z])(seed|s|fold|rep)[-_=]?(\d+)(?![\d.]*\d)")
# Stable-Baselines3's `PPO_1`, and CleanRL's `env__ppo__1__1700000000`.
_COUNTED = re.compile(r"(.*?[^_-])[_-]{1,2}(\d{1,4})(?:[_-]{1,2}\d{9,10})?")


@dataclass(frozen=True)
class Configuration:
    """Runs that differ only in what they are repeated over. `params` tell it from the others."""

    params: Mapping[str, Any]
    runs: tuple[RunView, ...]


@dataclass(frozen=True)
class Grouping:
    """Runs by configuration. A param that differs is in at most one of the lists."""

    configurations: tuple[Configuration, ...]
    # Those that define a configuration, those that its runs repeat it over, and the rest,
    # less any that merely follows from a `by` that was given.
    by: tuple[str, ...]
    over: tuple[str, ...]
    ignored: tuple[str, ...]
    # Whether `by` was given, so that the ignored params may be real ones.
    pools: bool
    # With tasks: each run's, by the run's `id()`, and the params that are set for each task.
    tasks: Mapping[int, str] = field(default_factory=dict)
    of_task: tuple[str, ...] = ()

    @cached_property
    def blocks(self) -> tuple[str, ...]:
        """Those of `over` that are not seeds, such as a fold."""
        return tuple(name for name in self.over if not is_seed(name))

    @cached_property
    def named_by(self) -> tuple[str, ...]:
        """The fewest of `by` that tell the configurations apart.

        Those that every configuration has come first, so that a method is named by its name, and
        not by an option that only it has.
        """
        held = [each.params for each in self.configurations]
        columns = {name: [params.get(name, ABSENT) for params in held] for name in self.by}
        common = [name for name in self.by if all(name in params for params in held)]
        names = _telling(columns, common, [])
        names += _telling(columns, [name for name in self.by if name not in common], names)
        return tuple(names) or self.by

    @property
    def task_names(self) -> list[str]:
        """In the order of their first runs. Without tasks there is one, which has no name."""
        return list(dict.fromkeys(self.tasks.values())) or [""]

    def task_of(self, run: RunView) -> str:
        return self.tasks.get(id(run), "")


def is_seed(name: str) -> bool:
    text = " ".join(words(name))
    return bool(_SEED.search(text)) and not re.search(r"\b(n|num|number)\b", text)


def is_fold(name: str) -> bool:
    return bool(_FOLD.search(" ".join(words(name))))


def fixed_seeds(runs: Sequence[RunView], over: Collection[str]) -> list[str]:
    """The seeds that are set, if nothing is recorded that the runs were repeated over."""
    names = () if over else sorted(filter(is_seed, {name for run in runs for name in run.params}))
    return [name for name in names if _can_seed(_column(runs, name))]


def group_runs(
    runs: Sequence[RunView],
    over: str | Iterable[str] = "seed",
    group_by: str | Iterable[str] | None = None,
    tasks: str | None = None,
) -> Grouping:
    """Group runs that differ only in `over`, in other seeds and in what merely names a run.

    `group_by` names the params (or labels, or "job") that make a configuration outright.
    `tasks` names one whose values a configuration spans.
    """
    asked, group_by = _names(over), None if group_by is None else _names(group_by)
    differing = differing_params(runs, [*asked, *(group_by or ()), *_names(tasks or ())])
    known = {name for run in runs for name in run.params}
    for name in asked:
        if name not in known and name != "seed":
            raise NotFound("param", name, known)
    columns = {name: _column(runs, name) for name in sorted(differing)}
    task = [] if tasks is None else _tasks(runs, tasks, [*asked, *(group_by or ())])
    columns.pop(tasks or "", None)
    seeds = [name for name, column in columns.items() if is_seed(name) and _can_seed(column)]
    repeats = [name for name in dict.fromkeys([*asked, *seeds]) if name in columns]
    if group_by is not None:
        chosen = {name: list(map(lookup(name, runs)[1], runs)) for name in group_by}
        repeats = [name for name in repeats if name not in chosen]
        # What is the same throughout each configuration is neither noise nor set for a task.
        keys = _rows(chosen.values(), len(runs))
        columns = {n: column for n, column in columns.items() if not _is_function(column, keys)}
    else:
        others = {name: column for name, column in columns.items() if name not in repeats}
        if len({run.job for run in runs}) > 1:
            others.setdefault("job", [run.job for run in runs])
        if tasks == "job":
            others.pop("job", None)
        chosen = _defining(
            runs, others, [*(columns[name] for name in repeats), *filter(None, [task])]
        )
    of_task: list[str] = []
    if task and group_by is None:
        of_task = _set_for_each_task(chosen, task)
        chosen = {name: column for name, column in chosen.items() if name not in of_task}
    elif task:
        fixed = _rows([*chosen.values(), task], len(runs))
        rest = (name for name in columns if name not in chosen and name not in repeats)
        of_task = [name for name in rest if _is_function(columns[name], fixed)]

    members = defaultdict(list)
    for index, key in enumerate(_rows(chosen.values(), len(runs))):
        members[key].append(index)
    configurations = (
        Configuration(
            {n: column[rows[0]] for n, column in chosen.items() if column[rows[0]] is not ABSENT},
            tuple(runs[row] for row in rows),
        )
        for rows in members.values()
    )
    ignored = tuple(name for name in columns if name not in (*chosen, *repeats, *of_task))
    return Grouping(
        tuple(configurations),
        tuple(chosen),
        tuple(repeats),
        ignored,
        group_by is not None and bool(ignored),
        dict(zip(map(id, runs), task, strict=False)),
        tuple(of_task),
    )


def _telling(
    columns: Mapping[str, _Column], names: Sequence[str], given: Sequence[str]
) -> list[str]:
    """Few of `names` that, beside those `given`, tell as many rows apart as all of them do."""
    keys = {name: list(map(_key, columns[name])) for name in (*given, *names)}

    def told_apart(chosen: Iterable[str]) -> int:
        return len(set(zip(*(keys[name] for name in (*given, *chosen)), strict=True))) or 1

    def plainness(name: str) -> tuple[bool, bool, int, int]:
        is_text = all(isinstance(value, str) for value in columns[name] if value is not ABSENT)
        return name != "job", is_text, -name.count("."), -len(name)

    kept: list[str] = []
    whole = told_apart(names)
    while told_apart(kept) < whole:
        kept.append(max(names, key=lambda name: (told_apart([*kept, name]), plainness(name))))
    # Later choices may have made an earlier one needless.
    for name in sorted(kept, key=plainness):
        if told_apart(rest := [other for other in kept if other != name]) == whole:
            kept = rest
    return [name for name in names if name in kept]


def _tasks(runs: Sequence[RunView], name: str, others: Collection[str]) -> list[str]:
    """Each run's task, as text."""
    if not isinstance(name, str):
        raise TypeError(f"tasks is the name of a param, such as 'dataset', not {short_repr(name)}")
    if name in others:
        raise ValueError(f"{name!r} names the tasks, so runs cannot also be grouped by or over it")
    kind, get = lookup(name, runs)
    values = _column(runs, name) if kind == "param" and name in runs[0].params else map(get, runs)
    texts = param_values([{} if value is ABSENT else {name: value} for value in values], name)
    return [f"no {name}" if text is None else text for text in texts]


def _set_for_each_task(columns: Mapping[str, _Column], task: _Column) -> list[str]:
    """The params that tell no runs of one task apart, and would split a method between tasks.

    Such are a number of classes, and a learning rate that was tuned for each method and task.
    """

    def distinct(names: Iterable[str], *more: _Column) -> int:
        return len(set(_rows([*(columns[name] for name in names), *more], len(task))))

    def doubt(name: str) -> tuple[int, bool]:
        return distinct([name]), not any(isinstance(value, str) for value in columns[name])

    kept, whole = list(columns), distinct(columns, task)
    for name in sorted(columns, key=doubt, reverse=True):
        if distinct(rest := [other for other in kept if other != name], task) == whole:
            kept = rest
    methods = _rows([columns[name] for name in kept], len(task))
    return [name for name, column in columns.items() if not _is_function(column, methods)]


def _is_function(column: _Column, keys: Sequence[object]) -> bool:
    """Whether runs with the same key have the same value."""
    return len(set(zip(keys, map(_key, column), strict=True))) == len(set(keys))


def _column(runs: Sequence[RunView], name: str) -> _Column:
    """Beside numbers, text that spells one is that number: MLflow keeps only text."""
    column = [run.params.get(name, ABSENT) for run in runs]
    kinds = set(map(type, column))
    if kinds.isdisjoint((int, float)) or kinds <= {int, float}:
        return column
    return [value if (number := as_number(value)) is None else number for value in column]


def _can_seed(column: _Column) -> bool:
    """Not a switch such as `use_fixed_seed`, nor a seed that is never set."""
    return not all(value is ABSENT or isinstance(value, bool | None) for value in column)


def _defining(
    runs: Sequence[RunView], columns: Mapping[str, _Column], repeats: Sequence[_Column]
) -> dict[str, _Column]:
    """The columns that do more than name a run."""
    seeds = _rows(repeats, len(runs))
    kept = {
        name: column
        for name, column in columns.items()
        if not _is_bookkeeping(name, column) and not any(_follows(column, s) for s in repeats)
    }
    # What is left of a doubtful text is real if runs of one seed would merge without it.
    doubtful = [name for name in kept if repeats and _is_text_of_one_seed(kept[name], seeds)]
    rest = [column for name, column in kept.items() if name not in doubtful]
    without = _rows(rest, len(runs))
    completed = [i for i, run in enumerate(runs) if run.state in ("finished", "stopped", "running")]
    merges = len({(without[i], seeds[i]) for i in completed}) < len(completed)
    is_grid = len(set(without)) > 1 and 2 * len(set(seeds)) <= len(runs)
    for name in doubtful:
        if merges:
            kept[name] = _without_seeds(kept[name]) or kept[name]
        elif _looks_like_a_name(name, kept[name], runs) or (is_grid and _all_differ(kept[name])):
            del kept[name]
    if runs and not kept:
        # As with event files that hold no params, only a name such as ours_seed1 tells them apart.
        texts = {**columns, "run": [run.run_id for run in runs]}
        for name, column in texts.items():
            stems = _without_seeds(column) or (_without_counters(column) if name == "run" else None)
            if stems and 1 < len(set(stems)) < len(stems):
                return {name: stems}
        # Or a name such as run_name=ours does, if the same seeds were run under each.
        for name, column in columns.items():
            is_text = all(isinstance(value, str) for value in column)
            pairs = set(zip(map(_key, column), seeds, strict=True))
            if merges and is_text and len(pairs) == len(runs) >= 2 * len(set(column)):
                return {name: column}
    return kept


def _is_bookkeeping(name: str, column: _Column) -> bool:
    if _BOOKKEEPING.search(" ".join(words(name))):
        return True
    values = [value for value in column if value is not ABSENT]
    if all(isinstance(value, str) and _DEVICE.fullmatch(value) for value in values):
        return True
    is_time = "time" in words(name) or not any(isinstance(v, int | float) for v in values)
    return (
        is_time
        and not _SUBJECT.search(" ".join(words(name)))
        and _all_differ(column)
        and all(
            _STAMP.search(str(value)) and not 0 <= (as_number(value) or -1) < 1e9
            for value in values
        )
    )


def _follows(column: _Column, seeds: _Column) -> bool:
    """Whether it is a seed under another name: a fixed distance from one that has been reused."""
    if not all(type(value) is int for value in (*column, *seeds)) or len(set(seeds)) == len(seeds):
        return False
    return len({value - seed for value, seed in zip(column, seeds, strict=True)}) == 1


def _is_text_of_one_seed(column: _Column, seeds: Sequence[object]) -> bool:
    """Whether it is text, no value of which was repeated with another seed."""
    texts = [value for value in column if value is not ABSENT and value is not None]
    if len(texts) < 2 or not all(isinstance(v, str) and as_number(v) is None for v in texts):
        return False
    pairs = {(v, s) for v, s in zip(map(_key, column), seeds, strict=True) if v is not None}
    return len(pairs) == len({value for value, _ in pairs})


def _looks_like_a_name(name: str, column: _Column, runs: Sequence[RunView]) -> bool:
    text, stems = " ".join(words(name)), _without_seeds(column)
    if stems and len(set(stems)) < len(set(column)):
        return True
    if _SUBJECT.search(text) and not text.startswith("model dir"):
        return False
    has_id = all(run.run_id in str(value) for run, value in zip(runs, column, strict=True))
    return has_id or bool(_NAMING.search(text))


def _without_seeds(column: _Column) -> list[str] | None:
    """Texts such as `ours_seed1` without the seed, if each has one."""
    if all(isinstance(value, str) and _SEED_IN_TEXT.search(value) for value in column):
        return [_SEED_IN_TEXT.sub("", value) for value in column]
    return None


def _without_counters(column: _Column) -> list[str] | None:
    """Texts such as `PPO_1` without the last number, if that counts up alike for each of them."""
    found = [_COUNTED.fullmatch(value) if isinstance(value, str) else None for value in column]
    numbers = defaultdict(set)
    for match in found:
        if match is None:
            return None
        numbers[match[1]].add(int(match[2]))
    first = min(map(min, numbers.values()))
    if all(each == set(range(first, first + len(each))) for each in numbers.values()):
        return [match[1] for match in found if match]
    return None


def _all_differ(column: _Column) -> bool:
    return len(set(map(_key, column))) == len(column)


def _key(value: Any) -> str | None:
    return None if value is ABSENT else param_key(value)


def _rows(columns: Collection[_Column], length: int) -> list[tuple[str | None, ...]]:
    """For each run, a key of its values in these columns."""
    return list(zip(*(map(_key, column) for column in columns), strict=True)) or [()] * length


def _names(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)
