"""Steady greedy load on a server of the patterned model, every reply checked."""

import threading

import httpx

ALPHABET = "abcdefgh"


class Traffic:
    def __init__(self, server, streams):
        self._server, self._stop = server, threading.Event()
        self._threads = [threading.Thread(target=self._loop, args=(number,)) for number in range(streams)]
        self.completed, self.failures = 0, []

    def _loop(self, number):
        first, length = number % len(ALPHABET), 120 + 7 * number
        while not self._stop.is_set():
            try:
                reply = self._server.complete(ALPHABET[first], max_tokens=length, temperature=0)
                if reply.raise_for_status().json()["choices"][0]["text"] == (ALPHABET * 99)[first + 1 :][:length]:
                    self.completed += 1
                    continue
                self.failures.append(reply.text)
            except httpx.HTTPError as error:
                self.failures.append(error)
            self._stop.wait(1)

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, error_type, *_):
        self._stop.set()
        for thread in self._threads:
            thread.join()
        if error_type is None:
            assert self.failures == []
            assert self.completed > 0
