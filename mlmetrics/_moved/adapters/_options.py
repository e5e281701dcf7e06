from mlmetrics.adapters._common.options import TrackerConfig

Options = TrackerConfig
