"""What the Trainer knows of a run: its name, objective, total steps and hyper-parameters."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from mlmetrics.adapters._common.torch_rates import optimizer_params
from mlmetrics.adapters._common.tracker import EpochTracker
from mlmetrics.adapters.transformers._logs import scope_and_metric

# Of more than a hundred arguments, each of which is a series in a store, these are always recorded.
# The others are if they differ from their defaults.
_USUAL = {
    *("learning_rate", "lr_scheduler_type", "warmup_steps", "warmup_ratio", "optim", "seed"),
    *("weight_decay", "adam_beta1", "adam_beta2", "adam_epsilon", "max_grad_norm", "fp16", "bf16"),
    *("per_device_train_batch_size", "per_device_eval_batch_size", "gradient_accumulation_steps"),
    *("num_train_epochs", "max_steps", "label_smoothing_factor"),
}
# How these begin. They say where output goes, and would make equal trainings look different.
_BOOKKEEPING = (
    *("_", "output_dir", "overwrite_", "run_name", "project", "report_to", "trackio_", "do_"),
    *("log_", "logging_", "save_", "hub_", "push_to_hub", "resume_", "disable_tqdm", "local_rank"),
    *("accelerator_config", "fsdp_config", "debug", "dataloader_pin_memory"),
)
_NOT_SETTINGS = ("_", "id2label", "label2id", "transformers_version", "peft_version", "runtime_")


def describe(tracker: EpochTracker, args: Any, state: Any, model: Any, trainer: Any) -> None:
    if not tracker.options["describe"]:
        return
    params = _arguments(args) | _model(model)
    if args.auto_find_batch_size:
        params["per_device_train_batch_size"] = state.train_batch_size // max(args.n_gpu, 1)
    if trainer and tracker.is_first_step(state.global_step):
        params |= optimizer_params([(None, trainer.optimizer)])
    tracker.describe(
        name=None if args.run_name == args.output_dir else args.run_name or None,
        objective=_objective(tracker, args, getattr(trainer, "eval_dataset", None)),
        total_steps=state.max_steps or None,
        params=params,
    )


def _arguments(args: Any) -> dict[str, Any]:
    from transformers import TrainingArguments

    defaults = {field.name: field.default for field in dataclasses.fields(TrainingArguments)}
    return {
        name: value
        for name, value in args.to_dict().items()
        if not name.startswith(_BOOKKEEPING)
        and value not in (None, [], {})
        and (name in _USUAL or value != defaults.get(name))
    }


def _model(model: Any) -> dict[str, Any]:
    config = getattr(model, "config", None)
    settings = config.to_diff_dict() if hasattr(config, "to_diff_dict") else {}  # type: ignore[union-attr]
    own = {
        "class": type(model).__name__,
        "name_or_path": getattr(model, "name_or_path", "") or None,
    }
    params = {"model": _settings(own | settings)}
    if isinstance(adapters := getattr(model, "peft_config", None), Mapping):
        for index, (name, adapter) in enumerate(adapters.items()):
            params[f"peft_{name}" if index else "peft"] = _settings(vars(adapter))
    return params


def _settings(config: Mapping[Any, Any]) -> dict[Any, Any]:
    return {
        key: _settings(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if value is not None and not str(key).startswith(_NOT_SETTINGS)
    }


def _objective(tracker: EpochTracker, args: Any, sets: Any) -> tuple[str, str] | None:
    if not (key := args.metric_for_best_model):
        return None
    prefixes = [f"eval_{name}" for name in sets] if isinstance(sets, Mapping) else []
    scope, metric = scope_and_metric("eval_" + key.removeprefix("eval_"), prefixes)
    return tracker.name_of(metric, scope=scope), "max" if args.greater_is_better else "min"
