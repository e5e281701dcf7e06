"""The parts of wandb that record nothing here, and the warnings that say so."""

from __future__ import annotations

from collections.abc import Iterator
from pkgutil import resolve_name
from typing import Any, Union

from mlmetrics._util.log import WarnOnce

warnings = WarnOnce()

# By the names that the module and a run have for them.
UNSUPPORTED = {
    *("Audio", "BoundingBoxes2D", "Classes", "Graph", "Html", "ImageMask"),
    *("Molecule", "Object3D", "Plotly", "Video", "box3d", "sklearn", "visualize"),
    *("EvalTable", "JoinedTable", "plot_table"),
    *("Artifact", "ArtifactTTL", "finish_artifact", "link_artifact", "log_artifact"),
    *("upsert_artifact", "use_artifact", "link_model", "log_model", "use_model"),
    *("log_code", "restore", "save", "write_logs", "gym"),
    *("display", "mark_preempting", "pin_config_keys", "status", "to_html"),
}


class Placeholder:
    """Stands for a video, a plot, an artifact or a function for them. Any use of it succeeds."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __call__(self, *args: Any, **kwargs: Any) -> Placeholder:
        message = f"wandb.{self._name} does nothing: mlmetrics does not record that."
        warnings.warn(self._name, message)
        return Placeholder(self._name)

    def __getattr__(self, name: str) -> Placeholder:
        if name.startswith("_"):
            raise AttributeError(name)
        return self

    def __getitem__(self, key: object) -> Placeholder:
        return self

    def __setitem__(self, key: object, value: object) -> None:
        pass

    def __iter__(self) -> Iterator[Any]:
        return iter(())

    def __enter__(self) -> Placeholder:
        return self

    def __exit__(self, *error: object) -> None:
        pass

    def __len__(self) -> int:
        return 0

    def __bool__(self) -> bool:
        return True

    def __instancecheck__(self, instance: object) -> bool:
        return isinstance(instance, Placeholder) and instance._name == self._name

    # Scripts use these names as types: in `wandb.Image | None`, and as a base class.
    def __or__(self, other: Any) -> Any:
        return Union[self, other]  # noqa: UP007

    __ror__ = __or__

    def __mro_entries__(self, bases: object) -> tuple[type]:
        return (_Subclass,)

    def __reduce__(self) -> tuple[Any, ...]:
        # By its name in the public module, as a pickle names no private class.
        name = self._name if self._name in UNSUPPORTED else "Plotly"
        return resolve_name, (f"mlmetrics.compat.wandb:{name}",)

    def __deepcopy__(self, memo: object) -> Placeholder:
        return self

    def __repr__(self) -> str:
        return f"<wandb.{self._name}, not recorded>"


class _Subclass(Placeholder):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(type(self).__name__)
