"""The callbacks that wandb ships for frameworks, with its names for the metrics."""

__all__: list[str] = []
