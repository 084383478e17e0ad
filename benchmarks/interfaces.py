"""CPU: each request option, admin route and command, on a usual input and on ten times that."""

import json
import tempfile
import time
import uuid
from pathlib import Path

from adaptive.bench.scenario import BUILT_IN
from adaptive.config import DEFAULT_CONFIG
from benchmarks.common import serving
from tests.support.servers import adaptive, write_config

SCALES = (1, 10)


def report(name, work):
    times = []
    for scale in SCALES:
        began = time.perf_counter()
        work(scale)
        times.append(time.perf_counter() - began)
    print(f"{name}: {times[0]:.3f} s, then {times[1]:.3f} s", flush=True)


def schema(fields):
    properties = {f"{uuid.uuid4().hex[:4]}": {"type": "boolean"} for _ in range(fields)}
    shape = {"type": "object", "properties": properties, "required": list(properties)}
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "answer", "schema": shape}}}


def request_options(server):
    def ask(prompt="The history of the town", **options):
        options = {"max_tokens": 32, "temperature": 0, "ignore_eos": True, "cache_salt": uuid.uuid4().hex, **options}
        server.complete(prompt, **options).raise_for_status()

    ask(**schema(1))  # The grammar library loads on first use.
    report("a prompt of 190 tokens", lambda scale: ask(list(range(1000, 1000 + 190 * scale)), max_tokens=1))
    report("32 output tokens", lambda scale: ask(max_tokens=32 * scale))
    report("32 tokens by top-p", lambda scale: ask(max_tokens=32 * scale, temperature=0.8, top_p=0.95))
    report("2 logprobs for each of 32 tokens", lambda scale: ask(logprobs=2 * scale))
    report("32 tokens under a schema of 10 fields", lambda scale: ask(**schema(10 * scale)))
    report("2 choices of 32 tokens", lambda scale: ask(n=2 * scale, temperature=0.8))
    report("a refused prompt of 1 MB", lambda scale: server.complete("word " * 200_000 * scale))


def control(server, folder):
    """The store is filled with 19 profiles and about 100 events for each unit of scale."""
    admin, times = server.admin, {}

    def timed(name, work, *arguments, **options):
        began = time.perf_counter()
        work(*arguments, **options)
        times.setdefault(name, []).append(time.perf_counter() - began)

    for scale in SCALES:
        curve = [[size, 20 + size] for size in range(1, 100 * scale + 1)]
        (file := folder / "profile.json").write_text(json.dumps({"verify_curve": curve, "draft_curve": [[1, 5]]}))
        for number in range(19 * scale):
            admin.artifact(
                "PUT",
                "profile",
                f"kept-{number}",
                json.dumps({"verify_curve": [[1, number + 1]], "draft_curve": [[1, 5]]}).encode(),
            )
        for _ in range(40 * scale):
            admin.artifact("PUT", "profile", "gone", file.read_bytes())
            admin.artifact("DELETE", "profile", "gone")
        for path in ("/health", "/metrics"):
            timed(f"GET {path}", server.http.get, path)
        routes = "/status /history /artifacts/profile /artifacts/head/checkpoint"
        routes += " /live-profile /schemas/profile /benchmark/counts"
        for path in routes.split():
            timed(f"GET {path}", admin.request, "GET", path, {"limit": 100 * scale})
        timed("PUT a profile", admin.artifact, "PUT", "profile", "timed", file.read_bytes())
        timed("DELETE it", admin.artifact, "DELETE", "profile", "timed")
        timed("POST /rollouts", admin.start_rollout, policy="stock")
        for verb in ("pause", "resume", "abort"):
            timed(f"POST /rollouts/{verb}", admin.steer, verb)
        commands = {
            "status": "",
            "rollout status": "",
            "rollout history": f"--limit {100 * scale}",
            "profile list": "",
            "profile add": f"{file} --name p{scale}",
            "profile show": f"p{scale}",
            "profile export": f"p{scale} {folder}/out",
            "profile capture": f"--name c{scale}",
            "rollout start": f"--profile p{scale} --now",
            "rollout undo": "",
            "head export": f"checkpoint {folder}/head.safetensors",
            "head add": f"{folder}/head.safetensors --name h{scale}",
        }
        for command, arguments in commands.items():
            timed(command, server.run, *command.split(), *arguments.split())
    for name, (usual, large) in times.items():
        print(f"{name}: {usual:.3f} s, then {large:.3f} s")


def offline(folder):
    def run(*arguments):
        adaptive(*arguments).check_returncode()

    def config(scale):
        labels = {f"label-{number}": "value" for number in range(20 * scale)}
        return write_config(folder, {**DEFAULT_CONFIG.model_dump(mode="json"), "kubernetes": {"node_selector": labels}})

    for command in ("check", "render"):
        report(f"{command}, 20 labels", lambda scale, command=command: run(command, config(scale)))
    scenario = BUILT_IN / "accurate-table.yaml"
    report("replay at 64 streams", lambda scale: run("replay", scenario, "--concurrency", 64 * scale))


def main():
    with tempfile.TemporaryDirectory() as folder:
        with serving() as server:
            request_options(server)
            control(server, Path(folder))
        offline(Path(folder))


if __name__ == "__main__":
    main()
