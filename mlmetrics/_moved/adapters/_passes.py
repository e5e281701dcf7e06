from mlmetrics.adapters._common.passes import PassState

Open = PassState
