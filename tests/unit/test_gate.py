import asyncio
import subprocess
import sys

from deployments.gate import Traffic


def test_streams_past_the_limit_wait_their_turn_and_one_that_leaves_frees_its_place():
    async def scenario():
        traffic, started = Traffic(), []
        traffic.limit_streams(1)

        async def stream(number):
            async with traffic.stream():
                started.append(number)
                await asyncio.Event().wait()

        async def after(action):
            action()
            await asyncio.sleep(0.01)
            return list(started)

        tasks = [asyncio.create_task(stream(number)) for number in range(5)]
        actions = [lambda: None, tasks[1].cancel, tasks[0].cancel, lambda: traffic.limit_streams(2)]
        return [await after(action) for action in actions]

    assert asyncio.run(scenario()) == [[0], [0], [0, 2], [0, 2, 3]]


def test_client_commands_import_nothing_heavy():
    script = (
        "import sys, deployments.cli.main; print(*{'torch', 'ray', 'vllm', 'numpy', 'pydantic'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b""
