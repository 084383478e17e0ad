"""CPU: start-up time, memory, and one stream through HTTP beside no speculation and llama.cpp."""

import contextlib
import json
import time
from collections import Counter

import httpx
import psutil
import typer

from benchmarks.common import PromptFiles, mixed_prompts, serving, target
from benchmarks.llama_cpp import llama_server
from tests.support.servers import stopped


def stream(url, messages, max_tokens):
    """Tokens, and seconds from the request to the last of them."""
    request = {"messages": messages, "max_tokens": max_tokens, "temperature": 0, "stream": True}
    request["stream_options"] = {"include_usage": True}
    with httpx.Client(timeout=120) as client:
        began = time.perf_counter()
        *_, usage, _ = filter(None, client.post(f"{url}/v1/chat/completions", json=request).text.splitlines())
        return json.loads(usage.removeprefix("data:"))["usage"]["completion_tokens"], time.perf_counter() - began


def memory(server):
    server.run("bench", "--policies", "learned", "--concurrency", 32, "--rounds", 1, "--seconds", 5)
    usage = [process.memory_full_info() for process in (psutil.Process(server.process.pid), *server.processes())]
    print(f"{sum(each.rss for each in usage) / 1e9:.2f} GB resident, if shared pages are counted in each process")
    target("GB", sum(each.pss for each in usage) / 1e9, at_most=6)


def main(files: PromptFiles = None, prompts: int = 18, max_tokens: int = 192, llama: str = "llama-server"):
    chats = mixed_prompts(files)
    with contextlib.ExitStack() as stack:
        began = time.perf_counter()
        ours = stack.enter_context(serving())
        stream(ours.url, chats[-1], 1)
        target("seconds to the first token", time.perf_counter() - began, at_most=60)
        memory(ours)  # While it is alone, since shared pages would be split with the other servers.
        servers = {"ours": ours, "no speculation": stack.enter_context(serving("off"))}
        urls = {name: server.url for name, server in servers.items()}
        urls["llama.cpp"] = stack.enter_context(llama_server(llama))
        tokens, seconds = Counter(), Counter()
        for number, messages in enumerate([chats[-1], *chats[:prompts]]):
            for name, url in urls.items():
                # Or an idle Ray would slow the server whose turn it is.
                with stopped([each for other in servers.keys() - {name} for each in servers[other].processes()]):
                    made, took = stream(url, messages, max_tokens)
                if number:  # The first prompt warms up.
                    tokens[name] += made
                    seconds[name] += took
        speeds = {name: tokens[name] / seconds[name] for name in urls}
        print(", ".join(f"{name} {speed:.1f} tokens/s" for name, speed in speeds.items()))
        target("over no speculation", speeds["ours"] / speeds["no speculation"], at_least=1.4)
        target("over llama.cpp", speeds["ours"] / speeds["llama.cpp"], at_least=1.3)


if __name__ == "__main__":
    typer.run(main)
