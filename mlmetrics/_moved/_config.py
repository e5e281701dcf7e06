from mlmetrics._core.config import Settings as Settings
