"""Streaming load that expects trouble, and notes how each stream ended."""

import asyncio
import json
import threading
import time
from collections import Counter

import aiohttp

from tests.support.traffic import ALPHABET


def patterned(length):
    """A request for the patterned model, and the text that must come back."""
    return {"prompt": "h", "max_tokens": length, "temperature": 0}, (ALPHABET * length)[:length]


class Streams(threading.Thread):
    """`ends` counts `whole`, `shed`, `error`, and what must never happen: `wrong`, `silently cut` and `hung`."""

    def __init__(self, url, clients, request, expected=None, patience=60):
        super().__init__()
        self._url, self._clients, self._expected, self._patience = url, clients, expected, patience
        self._request = {**request, "ignore_eos": True, "stream": True}
        self._request["stream_options"] = {"include_usage": True, "continuous_usage_stats": True}
        self._ended, self.ends, self.tokens, self.open = threading.Event(), Counter(), 0, 0

    async def _read(self, response):
        text, received = "", 0
        async for line in response.content:
            if line.startswith(b"data: [DONE]"):
                return "whole" if self._expected in (None, text) else "wrong"
            if line.startswith(b"data: "):
                if "error" in (chunk := json.loads(line[6:])):
                    return "error"
                text += "".join(choice["text"] for choice in chunk["choices"])
                self.tokens += chunk["usage"]["completion_tokens"] - received
                received = chunk["usage"]["completion_tokens"]
        return "silently cut"

    async def _stream(self, session):
        try:
            async with session.post(f"{self._url}/v1/completions", json=self._request) as response:
                if response.status != 200:
                    return "shed" if response.status == 503 and response.headers["Retry-After"] else "error"
                self.open += 1
                try:
                    return await self._read(response)
                finally:
                    self.open -= 1
        except TimeoutError:
            return "hung"
        except aiohttp.ClientError:
            return "error"

    async def _client(self, session):
        while True:
            self.ends[end := await self._stream(session)] += 1
            if end != "whole":
                await asyncio.sleep(1)

    async def _run(self):
        timeout = aiohttp.ClientTimeout(sock_read=self._patience)
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), timeout=timeout) as session:
            clients = asyncio.gather(*(self._client(session) for _ in range(self._clients)))
            await asyncio.to_thread(self._ended.wait)
            clients.cancel()
            (self._outcome,) = await asyncio.gather(clients, return_exceptions=True)

    def run(self):
        asyncio.run(self._run())

    def speed(self, seconds):
        before = self.tokens
        time.sleep(seconds)
        return (self.tokens - before) / seconds

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, error_type, *_):
        self._ended.set()
        self.join()
        if error_type is None:
            assert isinstance(self._outcome, asyncio.CancelledError), self._outcome
            assert self.ends.keys() <= {"whole", "shed", "error"}, self.ends
