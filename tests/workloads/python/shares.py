"""Busy in short callbacks, on the loop that argv[1] names. The line "busy MS" is answered with the
time that each function took by its own clock."""

import asyncio
import collections
import importlib
import os
import sys
import time

from protocol import greet, say


def encode():
    until = time.monotonic() + 0.0025
    while time.monotonic() < until:
        pass


def validate():
    until = time.monotonic() + 0.0015
    while time.monotonic() < until:
        pass


def wait_for_lock():
    time.sleep(0.001)


async def main():
    lines = asyncio.Queue()
    asyncio.get_running_loop().add_reader(0, lambda: lines.put_nowait(os.read(0, 64)))
    greet()
    while line := await lines.get():
        spent = collections.Counter()
        end = time.monotonic() + int(line.split()[1]) / 1000
        while time.monotonic() < end:
            await asyncio.sleep(0.001)
            for step in (encode, validate, wait_for_lock):
                began = time.monotonic_ns()
                step()
                spent[step.__name__] += time.monotonic_ns() - began
        say(**spent)


importlib.import_module(sys.argv[1]).run(main())
