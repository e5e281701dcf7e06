"""A real kube-apiserver on a real etcd. With no kubelet and no controllers, no pod runs."""

import os
import secrets
import subprocess

import pytest
import trustme

from tests.support import ROOT
from tests.support.servers import Server, binary, free_port


def program(name):
    return binary(name, target="kubernetes")


class Etcd(Server):
    ready = "/health"

    def command(self):
        return [
            program("etcd"),
            "--data-dir=data",
            f"--listen-client-urls={self.url}",
            f"--advertise-client-urls={self.url}",
            f"--listen-peer-urls=http://127.0.0.1:{free_port()}",
        ]


class ApiServer(Server):
    def __init__(self, directory, etcd):
        super().__init__(directory, f"--etcd-servers={etcd.url}")
        self.url, self.token = f"https://{self.address}", secrets.token_hex()
        (self.directory / "tokens.csv").write_text(f"{self.token},test,1,system:masters\n")
        trustme.CA().private_key_pem.write_to_path(self.directory / "accounts.key")

    def command(self):
        return [
            program("kube-apiserver"),
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self.port}",
            "--cert-dir=certs",
            "--endpoint-reconciler-type=none",
            "--token-auth-file=tokens.csv",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
            f"--service-account-issuer={self.url}",
            "--service-cluster-ip-range=10.0.0.0/24",
        ]

    def _answers(self):
        assert self.process.poll() is None, (self.directory / "server.log").read_text()
        return self.kubectl("get", "--raw=/readyz", check=False).returncode == 0

    def kubectl(self, *words, stdin=None, check=True):
        """It reads no kubeconfig, so it cannot reach a cluster of yours. A warning is a failure."""
        connection = [
            f"--kubeconfig={os.devnull}",
            f"--server={self.url}",
            f"--token={self.token}",
            f"--certificate-authority={self.directory / 'certs/apiserver.crt'}",
            f"--cache-dir={self.directory / 'cache'}",
        ]
        command = [program("kubectl"), *connection, "--warnings-as-errors", *words]
        done = subprocess.run(command, input=stdin, capture_output=True, text=True)
        assert done.returncode == 0 or not check, done.stderr
        return done


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """With the CRDs in the folder $CRDS, and a namespace `team` that is held to `restricted`."""
    directory = tmp_path_factory.mktemp("cluster")
    with Etcd(directory / "etcd") as etcd, ApiServer(directory / "api", etcd) as server:
        if folder := os.environ.get("CRDS"):
            crds = ["--filename", ROOT / folder]
            # An upstream CRD's warnings are not ours to mend.
            server.kubectl("create", *crds, "--warnings-as-errors=false")
            server.kubectl("wait", *crds, "--for=condition=Established", "--timeout=120s")
        server.kubectl("create", "namespace", "team")
        levels = [f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("enforce", "warn")]
        server.kubectl("label", "namespace", "team", *levels)
        server.kubectl("create", "serviceaccount", "default", "--namespace=team")
        yield server
