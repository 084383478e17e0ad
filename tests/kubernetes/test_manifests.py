"""What `adaptive render` prints, against a real kube-apiserver."""

import json
import subprocess

import pytest
import yaml
from ray.serve.schema import ServeDeploySchema

from adaptive.config import DEFAULT_CONFIG, Config
from adaptive.rollout.kube_store import KubernetesStore
from adaptive.rollout.ledger import digest_of
from adaptive.yamlfile import Mistake, validate
from deployments import app
from deployments.kuberay.manifests import manifests
from deployments.kuberay.text import as_yaml
from k8s.generate import HERE, OVERLAYS, rendered
from tests.support.servers import adaptive, need, write_config

pytestmark = pytest.mark.filterwarnings("ignore:Unverified HTTPS")
DRY_RUN = "apply", "--server-side", "--dry-run=server", "--validate=strict", "-f", "-"
AWKWARD = 'y: "$(HOME)" `id` {{ x }}\n---\nkind: Pod # é\u2028'
EVERYTHING = {
    **DEFAULT_CONFIG.model_dump(exclude_defaults=True),
    "replicas": {"min": 3, "max": 5},
    "policy": "off",
    "engine": {"served_model_name": [AWKWARD, "n", "1e3", "0o7", "null", ""]},
    "environment": {"NOTE": AWKWARD},
    "ingress": {"session_affinity": True, "drain_seconds": 900.5},
    "kubernetes": {
        "name": "y",
        "node_selector": {"example.com/pool": "1e3", "fast": True},
        "cache_storage_class": "on",
        "monitoring_labels": {"release": "n"},
        "redis_address": "redis:6379",
    },
}
VARIANTS = {**{name: rendered(name) for name in OVERLAYS}, "everything": manifests(Config(**EVERYTHING))}


def of_kind(objects, kind):
    return [each for each in objects if each["kind"] == kind]


def spec_of(objects):
    return of_kind(objects, "RayService")[0]["spec"]


def templates(objects):
    cluster = spec_of(objects)["rayClusterConfig"]
    return [group["template"] for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"])]


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_object_and_pod_passes_a_strict_dry_run(kuberay, variant):
    objects = VARIANTS[variant]
    kuberay("apply", "-f", "-", text=as_yaml(*of_kind(objects, "ServiceAccount")))
    pods = [
        {"apiVersion": "v1", "kind": "Pod", **template, "metadata": {**template["metadata"], "name": f"pod-{number}"}}
        for number, template in enumerate(templates(objects))
    ]
    accepted = json.loads(kuberay(*DRY_RUN, "-o", "json", text=as_yaml(*objects, *pods)))["items"]
    assert len(accepted) == len(objects) + 2
    assert spec_of(accepted)["serveConfigV2"] == spec_of(objects)["serveConfigV2"]
    assert accepted[-1]["spec"].get("nodeSelector") == pods[1]["spec"].get("nodeSelector")


def test_the_dry_run_is_strict(kuberay):
    (service,) = of_kind(VARIANTS["cpu"], "RayService")
    with pytest.raises(AssertionError, match="authOption"):
        kuberay(*DRY_RUN, text=as_yaml(service).replace("authOptions", "authOption"))


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_serve_config_builds_and_the_operators_rules_hold(variant):
    spec = spec_of(VARIANTS[variant])
    inference, control = ServeDeploySchema(**yaml.safe_load(spec["serveConfigV2"])).applications
    config, cluster = Config(**inference.args), spec["rayClusterConfig"]
    assert app.inference(inference.args) is not app.control(control.args)
    (workers,) = cluster["workerGroupSpecs"]
    pod = workers["template"]["spec"]
    offered = {name: int(workers["rayStartParams"][name.replace("_", "-")]) for name in ("num_cpus", "num_gpus")}
    assert offered == {"num_gpus": 0, **app.replica_resources(config)}
    limits = pod["containers"][0]["resources"]["limits"]
    assert limits.get({"rocm": "amd.com/gpu"}.get(config.device, "nvidia.com/gpu")) == (
        None if config.device == "cpu" else "8"
    )
    assert cluster["enableInTreeAutoscaling"] == (workers["maxReplicas"] > workers["minReplicas"])
    assert config.ingress.drain_seconds < pod["terminationGracePeriodSeconds"] < spec["rayClusterDeletionDelaySeconds"]


def test_values_from_the_config_stay_data():
    objects = list(yaml.safe_load_all(as_yaml(*VARIANTS["everything"])))
    assert objects == VARIANTS["everything"]
    deployed = Config(**yaml.safe_load(spec_of(objects)["serveConfigV2"])["applications"][0]["args"])
    assert (deployed.engine, deployed.environment, deployed.policy) == (EVERYTHING["engine"], {"NOTE": AWKWARD}, "off")
    assert "$(" not in json.dumps(templates(objects))  # Kubernetes would expand it.


@pytest.mark.parametrize(
    "change",
    [
        {"kubernetes": {"name": "a" * 48}},
        {"kubernetes": {"name": "ok\n"}},
        {"kubernetes": {"namespace": 'a"} or vector(1) #'}},
        {"kubernetes": {"image": "a b"}},
        {"kubernetes": {"node_selector": {"a": "$(b)"}}},
        {"kubernetes": {"redis_address": "redis://:hunter2@redis:6379"}},
        {"environment": {"HF_TOKEN": "hunter2"}},
        {"environment": {"AWS_SECRET_ACCESS_KEY": "hunter2"}},
        {"engine": {"hf-token": "hunter2"}},
    ],
)
def test_bad_names_and_secrets_are_refused_and_not_repeated(change):
    with pytest.raises(Mistake) as mistake:
        manifests(validate(Config, {"model": "m", "device": "cpu", **change}))
    assert mistake.value.location[0] in change
    assert "hunter2" not in str(mistake.value)


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_an_overlay_equals_what_render_makes(overlay):
    built = subprocess.check_output([need("kustomize"), "build", HERE / "overlays" / overlay])

    def by_name(objects):
        return {(each["kind"], each["metadata"]["name"]): each for each in objects}

    assert by_name(yaml.safe_load_all(built)) == by_name(rendered(overlay)), "run: python -m k8s.generate"


def test_the_command_checks_first_and_prints_no_secret(tmp_path):
    result = adaptive("render", HERE.parent / "configs/cpu.yaml", ADAPTIVE_ADMIN_TOKEN="hunter2", HF_TOKEN="hunter2")
    assert (result.stdout, result.stderr) == (as_yaml(*rendered("cpu")), "")
    assert "hunter2" not in result.stdout
    lossy = {"model": "/models/on-the-cluster", "device": "cuda", "speculation": {"rejection_sample_method": "fly"}}
    result = adaptive("render", write_config(tmp_path, lossy))
    assert (result.returncode, result.stdout) == (1, "")
    assert all(part in result.stderr for part in ("is not on this machine", "config.yaml:4: speculation.rej"))


def test_the_store_works_under_the_rendered_role_which_allows_little_else(kuberay, controllers_kubeconfig, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", controllers_kubeconfig)
    store, blob = KubernetesStore("adaptive-verify", "adaptive-verify"), digest_of(b"blob")
    store.write(b"2", store.write(b"1", None))
    store.put_blob(blob, b"blob")
    assert (store.read()[1], store.get_blob(blob)) == (b"2", b"blob")
    store.delete_blob(blob)
    assert all(store.acquire(lease, "me", 1) for lease in ("leader", "standby") * 2)
    assert store.holder("leader") == "me"
    for action in ("get secrets", "list configmaps", "update configmaps/other", "get leases/other", "create pods"):
        with pytest.raises(AssertionError, match=r"^no"):
            kuberay("auth", "can-i", *action.split(), "--kubeconfig", controllers_kubeconfig)
