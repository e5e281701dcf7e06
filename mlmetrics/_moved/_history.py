from mlmetrics._model.history import History as History
