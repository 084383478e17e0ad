"""Preflight in a process of its own, which then gives vLLM's memory back."""

import multiprocessing
import os
import signal
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from adaptive.config import Config
from adaptive.engine.processes import long_imports
from adaptive.errors import Refusal
from adaptive.preflight.finding import Finding
from adaptive.yamlfile import Mistake, YamlFile
from deployments.cli.output import messages


def _in_silence(config: Config, runs_elsewhere: bool) -> list[Finding]:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with Path(os.devnull).open("w") as nowhere:
        os.dup2(nowhere.fileno(), 1)
        os.dup2(nowhere.fileno(), 2)
    with long_imports():
        from adaptive.engine.preflight import preflight

        return preflight(config, runs_elsewhere)


class Preflight:
    """Starts at once."""

    def __init__(
        self, config: Config, file: Path | None, model_folder: Path | None = None, runs_elsewhere: bool = False
    ) -> None:
        self._file = file and YamlFile(file)
        if model_folder:
            config = config.model_copy(update={"model": str(model_folder)})
        pool = ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
        self.outcome = pool.submit(_in_silence, config, runs_elsewhere)
        pool.shutdown(wait=False)

    def findings(self) -> list[dict[str, Any]]:
        """Errors first."""
        described = []
        for finding in sorted(self.outcome.result(), key=lambda finding: finding.severity):
            mistake = Mistake(finding.location, str(finding))
            message = str(self._file.locate(mistake) if self._file else mistake)
            described.append({**finding._asdict(), "message": message})
        return described

    def enforce(self) -> None:
        """Shows the warnings, and refuses with all the errors."""
        findings = self.findings()
        for finding in findings:
            if finding["severity"] == "warning":
                messages.print(f"warning: {finding['message']}")
        if errors := [finding["message"] for finding in findings if finding["severity"] == "error"]:
            raise Refusal("\nerror: ".join(errors))
