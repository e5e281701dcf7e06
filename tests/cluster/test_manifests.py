"""The manifests in integrations/deploy, on a real API server. `make test-cluster` runs these.

That needs Linux, `unshare` and `ip`. A custom resource is validated only if its CRD is in the
folder of `make test-cluster CRDS=FOLDER`, and is otherwise skipped. These have been checked:

- prometheus-operator 0.93: example/prometheus-operator-crd/*_{servicemonitors,prometheusrules}.yaml
- kubeflow/trainer 8c0f505 (2.3): manifests/base/crds/*_{trainjobs,trainingruntimes}.yaml
- kubeflow/katib 33c8ff4: manifests/v1beta1/components/crd/experiment.yaml. It has no schema, so
  tests/legacy checks the Experiments with Katib's Python models.
"""

import copy
import json

import pytest
import yaml

from tests.support.manifests import DEPLOY, EXAMPLES, every_pod, load

PODS = dict(every_pod())
DOCUMENTS = {f"{path.name}-{each['kind']}": each for path in EXAMPLES for each in load(path)}


@pytest.fixture(scope="module")
def kit(cluster):
    """The kustomization's resources by kind, with its namespace in place."""
    built = yaml.safe_load_all(cluster.kubectl("kustomize", DEPLOY).stdout)
    kinds = {document["kind"]: document for document in built}
    cluster.kubectl("apply", "--filename=-", stdin=json.dumps(kinds["Namespace"]))
    return kinds


def apply(cluster, document, *options, check=True):
    """An unknown field is an error. Skips a kind whose CRD the server was not given."""
    options = ["--filename=-", "--validate=strict", *options]
    done = cluster.kubectl("apply", *options, stdin=json.dumps(document), check=False)
    if "ensure CRDs are installed" in done.stderr and "." in document["apiVersion"]:
        pytest.skip(f"{document['kind']} is NOT validated: put its CRD in a folder, and set CRDS")
    assert done.returncode == 0 or not check, done.stderr
    return done


def admit(cluster, template, *, check=True):
    """Ask for the pod that a controller would make of this template."""
    metadata = {**template["metadata"], "name": "pod"}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}
    return apply(cluster, pod, "--namespace=team", "--dry-run=server", check=check)


KINDS = ["Namespace", "Deployment", "PersistentVolumeClaim", "Service", "CronJob", "ConfigMap"]
KINDS += ["ServiceMonitor", "PrometheusRule"]


@pytest.mark.parametrize("kind", KINDS)
def test_the_kit_applies(cluster, kit, kind):
    assert sorted(kit) == sorted(KINDS)
    apply(cluster, kit[kind])


def test_the_kit_holds_the_dashboard_and_monitors_its_own_gateway(kit):
    [dashboard] = kit["ConfigMap"]["data"].values()
    assert dashboard == (DEPLOY / "grafana/dashboard.json").read_text()
    monitor, service = kit["ServiceMonitor"]["spec"], kit["Service"]
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    [endpoint], [port] = monitor["endpoints"], service["spec"]["ports"]
    assert endpoint["port"] == port["name"] and endpoint["honorLabels"]
    pod = kit["Deployment"]["spec"]["template"]
    assert service["spec"]["selector"].items() <= pod["metadata"]["labels"].items()


@pytest.mark.parametrize("name", DOCUMENTS)
def test_an_example_applies_in_any_namespace(cluster, name):
    apply(cluster, DOCUMENTS[name], "--namespace=team")


@pytest.mark.parametrize("path", PODS)
def test_a_pod_is_admitted_at_the_restricted_level(cluster, path):
    admit(cluster, PODS[path])


@pytest.mark.parametrize("path", ["kubernetes/examples/trainjob.yaml", "katib/gateway.yaml"])
def test_a_pod_whose_last_container_keeps_its_privileges_is_refused(cluster, path):
    template = copy.deepcopy(PODS[path])
    last = template["spec"]["containers"][-1]
    del last["securityContext"]
    refusal = admit(cluster, template, check=False)
    assert refusal.returncode and 'violates PodSecurity "restricted' in refusal.stderr
    assert f'container "{last["name"]}"' in refusal.stderr


@pytest.mark.parametrize("name", ["job.yaml-Job", "trainjob.yaml-TrainJob"])
def test_a_misspelt_field_is_refused(cluster, name):
    document = copy.deepcopy(DOCUMENTS[name])
    document["metadata"]["name"] = "misspelt"
    document["spec"]["suspended"] = True
    refusal = apply(cluster, document, "--namespace=team", check=False)
    assert refusal.returncode and 'unknown field "spec.suspended"' in refusal.stderr
