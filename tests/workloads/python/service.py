"""An asyncio service that blocks on command. Its arguments choose how it runs."""

import asyncio
import gc
import socket
import subprocess
import sys
import threading
import time

from protocol import greet, next_line, say, span

now = time.monotonic_ns
MS = 1_000_000


class Größe:
    def __init__(self, until):
        self.sites = next_line()
        while now() < until: pass  # noqa: E701  # fmt: skip


async def compute(ms=150):
    return Größe(now() + ms * MS).sites


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


async def recurse():
    until = now() + 150 * MS
    while now() < until:
        fibonacci(18)


async def sleep():
    sites = next_line()
    time.sleep(0.12)
    return sites


async def child(seconds=0.15):
    sites = next_line()
    subprocess.run(["sleep", str(seconds)], capture_output=True, check=True)
    return sites


async def receive():
    near, _far = socket.socketpair()
    near.settimeout(100)
    near.recv(1)


async def collect():
    junk = [[] for _ in range(200_000)]
    until = now() + 200 * MS
    while now() < until:
        gc.collect()
    junk.clear()


async def spin():
    near, _far = socket.socketpair()
    near.setblocking(False)
    site = next_line()[0]
    say(sites=[{**site, "line": site["line"] + 3}])
    while True:
        try:
            near.recv(1)
        except BlockingIOError:
            pass


async def serve():
    commands = asyncio.StreamReader()
    protocol = asyncio.StreamReaderProtocol(commands)
    await asyncio.get_running_loop().connect_read_pipe(lambda: protocol, sys.stdin)
    greet(tid=threading.get_native_id())
    while command := await commands.readline():
        began = now()
        sites = await globals()[command.decode().strip()]()
        answer = span(began, sites=sites)
        await asyncio.sleep(0.005)
        say(**answer)


async def hang(how):
    greet()
    await {
        "compute": lambda: compute(100_000),
        "child": lambda: child(100),
        "receive": receive,
    }[how]()


def outside():
    time.sleep(0.1)
    Größe(now() + 80 * MS)


def script(new_loop):
    """Works before, between and after its loops. Only the one sleep inside a loop is a stall."""
    greet()
    sys.stdin.readline()
    subprocess.run(
        ["sh", "-c", "echo; sleep 0.12; echo"], capture_output=True, check=True
    )
    outside()
    for _ in range(2):
        asyncio.run(asyncio.sleep(0.03))
        outside()
    loop = new_loop()
    for _ in range(2):
        loop.run_until_complete(asyncio.sleep(0.03))
        outside()
    began = now()
    answer = span(began, sites=loop.run_until_complete(sleep()))
    outside()
    say(**answer)
    sys.stdin.readline()


def main(library, mode, *arguments):
    new_loop = __import__(library).new_event_loop
    if mode == "script":
        script(new_loop)
    elif mode == "hang":
        new_loop().run_until_complete(hang(*arguments))
    elif mode == "thread":
        # The main thread holds the GIL whenever the loop's thread does not.
        thread = threading.Thread(target=lambda: new_loop().run_until_complete(serve()))
        thread.start()
        while thread.is_alive():
            fibonacci(15)
    else:
        new_loop().run_until_complete(serve())


main(*sys.argv[1:])
