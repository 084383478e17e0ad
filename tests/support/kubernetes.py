import subprocess

import pytest
import yaml

from tests.support.servers import answers, free_port, need, running, wait_for


def write_kubeconfig(path, port):
    config = {
        "clusters": [
            {"name": "c", "cluster": {"server": f"https://127.0.0.1:{port}", "insecure-skip-tls-verify": True}}
        ],
        "users": [{"name": "u", "user": {"token": "secret"}}],
        "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
        "current-context": "x",
    }
    path.write_text(yaml.safe_dump(config))
    return str(path)


@pytest.fixture(scope="session")
def kubeconfig(tmp_path_factory):
    """A real kube-apiserver and etcd, on loopback."""
    folder, port = tmp_path_factory.mktemp("kubernetes"), free_port()
    clients, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    subprocess.run([need("openssl"), "genrsa", "-out", folder / "key", "2048"], check=True, capture_output=True)
    (folder / "tokens").write_text("secret,admin,1,system:masters\n")
    etcd = f"""--data-dir {folder}/etcd --listen-client-urls {clients} --advertise-client-urls {clients}
        --listen-peer-urls {peers} --initial-advertise-peer-urls {peers} --initial-cluster default={peers}"""
    server = f"""--etcd-servers {clients} --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --secure-port {port}
        --endpoint-reconciler-type none --cert-dir {folder}/certs --token-auth-file {folder}/tokens
        --service-account-key-file {folder}/key --service-account-signing-key-file {folder}/key
        --authorization-mode RBAC --service-account-issuer https://127.0.0.1:{port}
        --service-cluster-ip-range 10.96.0.0/24"""
    with running(need("etcd"), *etcd.split()), running(need("kube-apiserver"), *server.split()):
        url, headers = f"https://127.0.0.1:{port}/api/v1/namespaces/default", {"Authorization": "Bearer secret"}
        wait_for(lambda: answers(url, verify=False, headers=headers), 90, "kube-apiserver")
        yield write_kubeconfig(folder / "kubeconfig", port)
