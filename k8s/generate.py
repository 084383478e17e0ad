"""Writes the base and the overlays from configs/, as `adaptive render` would: python -m k8s.generate"""

from pathlib import Path

from adaptive.config import load_config
from deployments.kuberay.manifests import Manifest, manifests
from deployments.kuberay.text import as_yaml

HERE = Path(__file__).parent
OVERLAYS = {"cpu": "cpu", **{gpu: f"deepseek-v4-pro-{gpu}" for gpu in ("b300", "h200", "mi355x")}}


def rendered(overlay: str) -> list[Manifest]:
    return manifests(load_config(HERE.parent / f"configs/{OVERLAYS[overlay]}.yaml"))


def write(folder: Path, objects: list[Manifest], bases: tuple[str, ...] = ()) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "objects.yaml").write_text("# Written by `python -m k8s.generate`.\n" + as_yaml(*objects))
    kustomization = {"apiVersion": "kustomize.config.k8s.io/v1beta1", "kind": "Kustomization"}
    (folder / "kustomization.yaml").write_text(as_yaml({**kustomization, "resources": [*bases, "objects.yaml"]}))


if __name__ == "__main__":
    overlays = {name: rendered(name) for name in OVERLAYS}
    shared = [each for each in overlays["cpu"] if all(each in objects for objects in overlays.values())]
    write(HERE / "base", shared)
    for name, objects in overlays.items():
        write(HERE / "overlays" / name, [each for each in objects if each not in shared], ("../../base",))
