"""Stalls that call for Python's own advice, and pairs that look alike."""

import asyncio
import collections
import gc
import re
import sys
import time

from protocol import greet, say, span

TEXT = "lorem ipsum dolor sit amet " * 100
PATTERNS = [re.compile(rf"\b[a-z]+{number}\b") for number in range(6000)]
KEPT = []


def backtracking():
    re.match(r"(a+)+$", "a" * 23 + "!")


def harmless_patterns():
    return [pattern for pattern in PATTERNS if pattern.search(TEXT)]


async def old_generation():
    """Allocates a little in each callback, until one of them sets a full collection off."""
    gc.disable()
    KEPT.extend({"k": [number]} for number in range(1_000_000))
    gc.collect(1)
    await asyncio.sleep(0.1)
    gc.enable()
    recent = collections.deque(maxlen=60)
    while True:
        began = time.monotonic_ns()
        recent.append([[number] for number in range(5000)])
        if time.monotonic_ns() - began > 60_000_000:
            return span(began)
        await asyncio.sleep(0.002)


def collect():
    gc.collect()


async def main():
    greet()
    while line := await asyncio.to_thread(sys.stdin.readline):
        began = time.monotonic_ns()
        work = globals()[line.strip()]()
        answer = await work if asyncio.iscoroutine(work) else span(began)
        await asyncio.sleep(0.01)
        say(**answer)


asyncio.run(main())
