from mlmetrics._core.ranks import Group as Group
