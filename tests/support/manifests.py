"""The Kubernetes manifests in integrations/deploy, and the pods that they describe."""

import yaml

from tests.support import ROOT

DEPLOY = ROOT / "integrations/deploy"
EXAMPLES = [
    *sorted(DEPLOY.glob("kubernetes/examples/*.yaml")),
    *sorted(DEPLOY.glob("katib/*.yaml")),
]


def load(path):
    return list(yaml.safe_load_all((DEPLOY / path).read_text()))


def pods(document):
    """The pod templates at any depth of a resource. A Katib trial's has its custom collector."""
    found = list(_templates(document))
    if document["kind"] == "Experiment":
        sidecar = document["spec"]["metricsCollectorSpec"]["collector"].get("customCollector")
        found[0]["spec"]["containers"] += [sidecar] if sidecar else []
    return found


def _templates(node):
    if isinstance(node, list):
        for child in node:
            yield from _templates(child)
    elif isinstance(node, dict) and "containers" in node.get("spec", ()):
        yield node
    elif isinstance(node, dict):
        yield from _templates(list(node.values()))


def every_pod():
    """By the path of its file."""
    paths = [*sorted(DEPLOY.glob("kubernetes/*.yaml")), *EXAMPLES]
    return [
        (path.relative_to(DEPLOY).as_posix(), pod)
        for path in paths
        for document in load(path)
        for pod in pods(document)
    ]
