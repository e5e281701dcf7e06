"""Sinks for Kubeflow: Katib's collectors and a TrainJob's status."""
