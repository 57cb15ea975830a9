"""Usage: asgi.py LOOP FRAMEWORK...

One uvicorn with a route in each framework, and the ways in which a handler comes to block.
"""

import asyncio
import os
import socket
import sys
import threading
import time
import typing

import typing_extensions
from protocol import greet, say

# With this, uvicorn runs on 3.10 too.
typing.NotRequired = typing_extensions.NotRequired
import uvicorn  # noqa: E402

chores = []
urlpatterns = []


def block(ms):
    began, kept = time.monotonic_ns(), [None] * 500
    while time.monotonic_ns() < began + ms * 1e6:
        for at in range(len(kept)):
            kept[at] = {"at": [at]}
    return f"span:{began}:{time.monotonic_ns() - began}:"


async def block_later(ms, wait):
    await asyncio.sleep(wait)
    return block(ms)


async def produce(ms, wait):
    yield await block_later(ms, wait)


async def do_chores(latest):
    while True:
        await asyncio.sleep(0.005)
        if chores and latest:
            scope, (ms, done) = latest[0], chores.pop()
            done.set_result(block(ms) + scope["type"])


async def work(plan):
    shape, ms, wait = plan.split()
    ms, wait = float(ms), float(wait) / 1000
    if shape == "handler":
        return block(ms)
    if shape == "generator":
        return [span async for span in produce(ms, wait)][0]
    if shape == "timer":
        chores.append((ms, asyncio.get_running_loop().create_future()))
        return await chores[-1][1]
    later = block_later(ms, wait)
    if shape == "gather":
        return (await asyncio.gather(asyncio.sleep(0), later))[1]  # line: work
    if shape == "task":
        return await asyncio.create_task(later)
    if shape == "wait_for":
        return await asyncio.wait_for(later, 60)
    if shape == "wait":
        return (await asyncio.wait([asyncio.create_task(later)]))[0].pop().result()
    if shape == "group" and sys.version_info >= (3, 11):
        async with asyncio.TaskGroup() as group:
            task = group.create_task(later)
        return task.result()
    return await later


def fastapi():
    from fastapi import APIRouter, FastAPI, Header

    app, users = FastAPI(), APIRouter(prefix="/users/{user}")

    @users.api_route("/orders/{order}", methods=["POST", "PUT"])
    async def order(x_plan: str = Header()):
        return await work(x_plan)

    @app.middleware("http")
    async def in_a_task(request, call_next):
        return await call_next(request)

    app.include_router(users, prefix="/fastapi")
    return app, "/fastapi/users/ID/orders/ID", "/fastapi/users/{user}/orders/{order}"


def starlette():
    from starlette.applications import Starlette
    from starlette.responses import Response
    from starlette.routing import Mount, Route

    async def post(request):
        await request.body()
        return Response(await work(request.headers["x-plan"]))

    posts = [Route("/posts/{post}", post, methods=["POST", "PUT"])]
    app = Starlette(routes=[Mount("/starlette/{blog}", routes=posts)])
    return app, "/starlette/ID/posts/ID", "/starlette/{blog}/posts/{post}"


def django():
    from django.conf import settings
    from django.core.asgi import get_asgi_application
    from django.http import HttpResponse
    from django.urls import include, path

    async def article(request, **_):
        return HttpResponse(await work(request.headers["x-plan"]))

    settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"])
    urlpatterns.append(path("django/<year>/", include([path("<title>", article)])))
    return get_asgi_application(), "/django/ID/ID", "/django/<year>/<title>"


apps = {name: globals()[name]() for name in sys.argv[2:]}
listener = socket.create_server(("127.0.0.1", 0))
latest_scope, tasks = [], []


async def dispatch(scope, receive, send):
    latest_scope[:] = [scope]
    if not tasks:
        tasks.append(asyncio.create_task(do_chores(latest_scope)))
    await apps[scope["path"].split("/")[1]][0](scope, receive, send)


def take_commands():
    while not server.started:
        time.sleep(0.01)
    place = {"protocol": "http", "host": "127.0.0.1", "port": listener.getsockname()[1]}
    servers = {name: {"path": it[1], "route": it[2], **place} for name, it in apps.items()}
    greet()
    for _ in sys.stdin:
        say(servers=servers, tid=os.getpid())
    os._exit(0)


config = uvicorn.Config(dispatch, loop=sys.argv[1], lifespan="off", log_level="error")
server = uvicorn.Server(config)
threading.Thread(target=take_commands, daemon=True).start()
if hasattr(asyncio, "Runner"):
    server.run([listener])
else:
    asyncio.run(server.serve([listener]))
