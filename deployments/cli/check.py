"""`adaptive check` and `adaptive render`."""

from pathlib import Path
from typing import Annotated

import typer

from deployments.cli.output import AsJson, print_json, results

ConfigFile = Annotated[Path, typer.Argument(metavar="CONFIG")]
ModelFolder = Annotated[
    Path | None,
    typer.Option(exists=True, file_okay=False, help="Read the model's config.json from here, not from its `model`."),
]


def check(config_file: ConfigFile, model_folder: ModelFolder = None, as_json: AsJson = False) -> None:
    """Find what would stop or slow a start, with no GPU and no weights. Exit 1 on any error."""
    from adaptive.config import load_config
    from deployments.cli.preflight import Preflight

    findings = Preflight(load_config(config_file), config_file, model_folder).findings()
    errors = sum(finding["severity"] == "error" for finding in findings)
    if as_json:
        print_json({"ok": not errors, "findings": findings})
    else:
        for finding in findings:
            results.print(f"{finding['severity']}: {finding['message']}", soft_wrap=True)
        results.print(f"{config_file}: {errors} error(s), {len(findings) - errors} warning(s).", soft_wrap=True)
    raise typer.Exit(1 if errors else 0)


def render(config_file: ConfigFile, model_folder: ModelFolder = None, as_json: AsJson = False) -> None:
    """Check the config, then print its KubeRay manifests."""
    from adaptive.config import load_config
    from adaptive.yamlfile import Mistake, YamlFile
    from deployments.cli.preflight import Preflight
    from deployments.kuberay.manifests import manifests
    from deployments.kuberay.text import as_yaml

    config = load_config(config_file)
    try:
        objects = manifests(config)
    except Mistake as mistake:
        raise YamlFile(config_file).locate(mistake) from None
    Preflight(config, config_file, model_folder, runs_elsewhere=True).enforce()
    print_json({"apiVersion": "v1", "kind": "List", "items": objects}) if as_json else print(as_yaml(*objects), end="")
