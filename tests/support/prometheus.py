"""A real Prometheus that scrapes one server."""

import contextlib

import httpx
import yaml

from tests.support.servers import answers, free_port, need, running, wait_for


@contextlib.contextmanager
def scraping(server, folder):
    """Yields a function from PromQL to its series, each as its labels and value."""
    job = {"job_name": "fleet", "scrape_interval": "1s", "static_configs": [{"targets": [f"127.0.0.1:{server.port}"]}]}
    (folder / "prometheus.yaml").write_text(yaml.safe_dump({"scrape_configs": [job]}))
    address = f"127.0.0.1:{free_port()}"
    options = f"--config.file {folder}/prometheus.yaml --storage.tsdb.path {folder} --web.listen-address {address}"

    def query(expression):
        found = httpx.get(f"http://{address}/api/v1/query", params={"query": expression}).raise_for_status().json()
        return [(series["metric"], float(series["value"][1])) for series in found["data"]["result"]]

    with running(need("prometheus"), *options.split()):
        wait_for(lambda: answers(f"http://{address}/-/ready"), 60, "Prometheus")
        yield query
