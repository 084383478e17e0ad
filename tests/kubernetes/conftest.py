import subprocess
from pathlib import Path

import pytest
import yaml

from deployments.kuberay.text import as_yaml
from k8s.generate import rendered
from tests.support.servers import need, shared_data, wait_for


def open_definition(kind):
    """The Prometheus Operator's own definitions are not to be had here, so these take any `spec`."""
    plural, schema = f"{kind.lower()}s", {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.monitoring.coreos.com"},
        "spec": {
            "group": "monitoring.coreos.com",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}],
        },
    }


@pytest.fixture(scope="session")
def kuberay(kubeconfig):
    """kubectl, in a namespace at the strictest Pod Security level, on a server that has KubeRay's definition."""

    def kubectl(*arguments, text=None):
        command = [need("kubectl"), "--kubeconfig", kubeconfig, "--namespace", "adaptive-verify", *arguments]
        result = subprocess.run(
            [*command, "--cache-dir", Path(kubeconfig).parent], input=text, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    kubectl("apply", "--server-side", "-f", shared_data("kuberay-1.7.0-rayservices-crd.yaml"))
    kubectl("apply", "-f", "-", text=as_yaml(open_definition("PodMonitor"), open_definition("PrometheusRule")))
    kinds = {"RayService", "PodMonitor", "PrometheusRule"}
    wait_for(lambda: kinds <= set(kubectl("api-resources").split()), 60, "the definitions")
    kubectl("create", "namespace", "adaptive-verify")
    kubectl("label", "namespace", "adaptive-verify", "pod-security.kubernetes.io/enforce=restricted")
    kubectl("create", "serviceaccount", "default")  # A controller would make it.
    return kubectl


@pytest.fixture
def controllers_kubeconfig(kuberay, kubeconfig, tmp_path):
    """With the head pod's own rights, and an empty store."""
    access = [each for each in rendered("cpu") if each["kind"] in ("ServiceAccount", "Role", "RoleBinding")]
    kuberay("apply", "-f", "-", text=as_yaml(*access))
    kuberay("delete", "configmaps,leases", "--all")
    config = yaml.safe_load(Path(kubeconfig).read_text())
    config["users"][0]["user"]["token"] = kuberay("create", "token", "adaptive-verify").strip()
    (tmp_path / "kubeconfig").write_text(as_yaml(config))
    return str(tmp_path / "kubeconfig")
