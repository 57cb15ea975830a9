"""Usage: holder.py [uvloop]

A loop with threads and tasks that wait, a full executor, and a thread that keeps the GIL.
"""

import asyncio
import concurrent.futures
import json
import os
import re
import sys
import threading
import time

from protocol import greet, say, span

SCREEN = json.dumps([[at, 1.5, "box"] for at in range(600_000)])
never, kept = threading.Event(), []


def wait_for_row():
    never.wait()  # line: wait_for_row


def parse_screen():
    began = time.monotonic_ns()
    kept.append(json.loads(SCREEN))  # line: parse_screen
    return span(began)


def match_forever():
    re.match("(a+)+$", "a" * 64 + "!")  # line: match_forever


def rank_forever():
    while True: pass  # fmt: skip  # noqa: E701  # line: rank_forever


async def fetch_price():
    await asyncio.Event().wait()  # line: fetch_price


async def quote():
    await fetch_price()


async def beat():
    while True:
        await asyncio.sleep(0.005)  # line: beat


async def obey(name, *numbers):
    loop = asyncio.get_running_loop()
    if name == "park":
        threads, tasks = map(int, numbers)
        for _ in range(threads):
            threading.Thread(target=wait_for_row, daemon=True).start()
        kept.extend(asyncio.create_task(quote()) for _ in range(tasks))
        kept.append(asyncio.create_task(asyncio.sleep(0)))
    elif name == "fill":
        size, jobs = map(int, numbers)
        loop.set_default_executor(concurrent.futures.ThreadPoolExecutor(size))
        kept.extend(loop.run_in_executor(None, wait_for_row) for _ in range(jobs))
    elif name == "release":
        never.set()
    elif name == "parse":
        return await asyncio.to_thread(parse_screen)
    elif name == "hog":
        loop.call_later(0.1, threading.Thread(target=match_forever, daemon=True).start)
    elif name == "freeze":
        loop.call_later(0.1, rank_forever)
    await asyncio.sleep(0.05)
    return {"tasks": len(asyncio.all_tasks()), "threads": threading.active_count()}


async def main():
    lines = asyncio.StreamReader()
    protocol = asyncio.StreamReaderProtocol(lines)
    await asyncio.get_running_loop().connect_read_pipe(lambda: protocol, sys.stdin)
    kept.append(asyncio.create_task(beat()))
    greet()
    async for line in lines:
        say(**await obey(*line.decode().split()))
    os._exit(0)


if sys.argv[1:] == ["uvloop"]:
    import uvloop

    uvloop.run(main())
else:
    asyncio.run(main())
