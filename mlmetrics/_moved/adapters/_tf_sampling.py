from mlmetrics.adapters.tensorflow._sampling import LoggingMetricHook as LoggingMetricHook
from mlmetrics.adapters.tensorflow._sampling import _format as _format
