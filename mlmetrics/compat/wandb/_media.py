"""wandb's Image, Histogram, Table and watch, on those of `mlmetrics.media`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from mlmetrics import media
from mlmetrics._util.log import optional
from mlmetrics.compat.wandb._unsupported import warnings
from mlmetrics.media._arrays import library_of
from mlmetrics.media._value import Media
from mlmetrics.media._watch import Layers, is_torch_module


class Image(media.Image):
    """As in wandb, a PyTorch tensor has its channels first, and any other array last."""

    __module__ = "mlmetrics.compat.wandb"

    def __init__(
        self, data_or_path: Any, mode: str | None = None, caption: Any = None, *_: Any, **more: Any
    ) -> None:
        if more.get("boxes") or more.get("masks"):
            warnings.warn("overlays", "wandb.Image is recorded without its boxes and masks.")
        if isinstance(source := data_or_path, media.Image):
            vars(self).update(vars(source))
            self.caption = source.caption if caption is None else str(caption)
            return
        layout, shape = None, tuple(getattr(source, "shape", ()))
        if len(shape) in (3, 4) and {shape[-3], shape[-1]} <= {1, 3, 4}:
            layout = ("NCHW" if library_of(source) == "torch" else "NHWC")[-len(shape) :]
        super().__init__(source, caption=caption, layout=layout)


class Histogram(media.Histogram):
    """Of `sequence`, or from what `numpy.histogram` has returned."""

    __module__ = "mlmetrics.compat.wandb"

    def __init__(self, sequence: Any = None, np_histogram: Any = None, num_bins: int = 64) -> None:
        if np_histogram is None:
            super().__init__(sequence, bins=num_bins)
        else:
            super().__init__(counts=np_histogram[0], edges=np_histogram[1])

    @property
    def histogram(self) -> list[float]:
        return self.counts

    @property
    def bins(self) -> list[float]:
        return self.edges


class Table:
    """A table that grows. `wandb.log()` records it as it is then."""

    __module__ = "mlmetrics.compat.wandb"
    MAX_ROWS = MAX_ARTIFACT_ROWS = 200_000  # Scripts set these. They limit nothing here.

    def __init__(
        self,
        columns: Iterable[Any] | None = None,
        data: Any = None,
        rows: Any = None,
        dataframe: Any = None,
        *_: Any,
        **__: Any,
    ) -> None:
        given: Any = next((each for each in (dataframe, data, rows) if each is not None), ())
        if hasattr(given, "iloc"):
            columns, given = given.columns, given.itertuples(index=False, name=None)
        self.columns = list(["Input", "Output", "Expected"] if columns is None else columns)
        self.data: list[list[Any]] = []
        for row in given:
            self.add_data(*row)

    def add_data(self, *data: Any) -> None:
        """Add a row."""
        if len(data) != len(self.columns):
            raise ValueError(f"this table expects {len(self.columns)} columns, not {len(data)}")
        self.data.append(list(data))

    add_row = add_data

    def add_column(self, name: Any, data: Sequence[Any], optional: bool = False) -> None:
        if not self.columns:
            self.data = [[] for _ in range(len(data))]
        if len(data) != len(self.data):
            raise ValueError(f"this table expects {len(self.data)} rows, not {len(data)}")
        self.columns.append(name)
        for row, cell in zip(self.data, data, strict=True):
            row.append(cell)

    def add_computed_columns(self, fn: Callable[[int, dict[Any, Any]], Mapping[Any, Any]]) -> None:
        new = [
            fn(index, dict(zip(self.columns, row, strict=True))) for index, row in self.iterrows()
        ]
        for name in new[0] if new else ():
            self.add_column(name, [each[name] for each in new])

    def get_column(self, name: Any, convert_to: str | None = None) -> Any:
        cells = [row[self.columns.index(name)] for row in self.data]
        return optional("numpy", "numpy", "This").array(cells) if convert_to else cells

    def get_dataframe(self) -> Any:
        return optional("pandas", "pandas", "This").DataFrame(self.data, columns=self.columns)

    def iterrows(self) -> Iterator[tuple[int, list[Any]]]:
        return enumerate(self.data)


def as_media(value: Any) -> Any:
    """What `mlmetrics.log()` takes for a value of wandb's media, or None if it is none."""
    if isinstance(value, Table):
        return media.Table(value.data, columns=value.columns)
    is_several = isinstance(value, list | tuple) and all(isinstance(v, Media) for v in value)
    return value if isinstance(value, Media) or (is_several and value) else None


def take_media(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Take the media out of converted values. Returns them under the names that wandb shows."""
    taken = {}
    for key, value in list(values.items()):
        if isinstance(value, dict):
            taken.update(take_media(value, f"{prefix}{key}."))
        elif as_media(value) is not None:
            taken[prefix + key] = values.pop(key)
    return taken


class Watcher:
    """Gives `add` a model's gradients, its parameters or both, at every `every` updates."""

    def __init__(
        self, model: Any, what: str | None, every: int, prefix: str, add: Callable[[Any], object]
    ) -> None:
        if not is_torch_module(model):
            warnings.warn("watch", "wandb.watch records nothing, as it takes only PyTorch models.")
        self.model, self._what, self._every, self._prefix, self._add = (
            model,
            what,
            every,
            prefix,
            add,
        )
        self._layers, self._updates = Layers(model, partial(warnings.warn, "layers")), 0
        self.remove = self._layers.before_updates(self._before_update)

    def _before_update(self, optimizer: Any) -> None:
        if not self._layers.are_trained_by(optimizer):
            return
        self._updates += 1
        if self._updates % max(self._every, 1):
            return
        layers = self._layers
        for kind, found in (
            ("gradients", layers.gradients(optimizer)),
            ("parameters", layers.weights()),
        ):
            for name, histogram in found if self._what in (kind, "all") else ():
                self._add({f"{kind}/{self._prefix}{name}": histogram})
