"""Usage: shop.py LOOP FRAMEWORK

A uvicorn whose worker threads all come to wait for a connection, and healthy routes beside that.
"""

import asyncio
import os
import queue
import socket
import sys
import threading
import time
import types
import typing

import typing_extensions
from protocol import greet

# With these, uvicorn and Starlette run on 3.10 too.
typing.NotRequired = typing_extensions.NotRequired
groups = dict.fromkeys(["BaseExceptionGroup", "ExceptionGroup"], Warning)
sys.modules["exceptiongroup"] = types.SimpleNamespace(**groups)
import anyio.to_thread  # noqa: E402
import uvicorn  # noqa: E402
from starlette.applications import Starlette  # noqa: E402
from starlette.responses import Response, StreamingResponse  # noqa: E402
from starlette.routing import Route  # noqa: E402

connections = queue.Queue()


def take_connection():
    return connections.get()  # line: take_connection


def close_connection():
    time.sleep(0.2)


async def close(_):
    """Leaves workers that no token of the pool stands for, as FastAPI does with dependencies."""
    await anyio.to_thread.run_sync(close_connection, limiter=anyio.CapacityLimiter(1))
    return Response("ok")


def ok(_):
    return Response("ok")


async def poll(request):
    await asyncio.sleep(request.path_params["ms"] / 1000)
    return Response("[]")


async def events(_):
    async def stream():
        yield "data: hello\n\n"
        await asyncio.Event().wait()

    return StreamingResponse(stream())


routes = [Route("/ok", ok), Route("/poll/{ms:int}", poll), Route("/events", events)]
routes.append(Route("/close", close))
if sys.argv[2] == "fastapi":
    from fastapi import Depends, FastAPI

    app = FastAPI(routes=routes)

    @app.get("/total/{id}")
    def total(connection=Depends(take_connection)):  # noqa: B008
        return connection
else:
    app = Starlette(routes=[*routes, Route("/total/{id}", lambda _: take_connection())])


def end_with_stdin():
    while not server.started:
        time.sleep(0.01)
    greet(port=listener.getsockname()[1])
    sys.stdin.read()
    os._exit(0)


listener = socket.create_server(("127.0.0.1", 0))
settings = {"lifespan": "off", "log_level": "error", "timeout_keep_alive": 120}
server = uvicorn.Server(uvicorn.Config(app, loop=sys.argv[1], **settings))
threading.Thread(target=end_with_stdin, daemon=True).start()
if hasattr(asyncio, "Runner"):
    server.run([listener])
else:
    asyncio.run(server.serve([listener]))
