"""A FastAPI application under uvicorn, on the loop that its argument names."""

import os
import socket
import sys
import threading
import time
from urllib.request import ProxyHandler, build_opener

import uvicorn
from fastapi import FastAPI
from protocol import greet, next_line, span

app = FastAPI()


@app.get("/")
async def home():
    return {"ok": True}


@app.get("/report")
async def report():
    began = time.monotonic_ns()
    sites = next_line()
    time.sleep(0.2)
    return span(began, sites=sites)


def take_commands(url):
    """Each command is a path, and its answer is the response."""
    client = build_opener(ProxyHandler({}))
    client.open(url).read()
    greet(url=url)
    for path in sys.stdin:
        os.write(1, client.open(url + path.strip()).read() + b"\n")
    os._exit(0)


listener = socket.create_server(("127.0.0.1", 0))
address = f"http://127.0.0.1:{listener.getsockname()[1]}"
threading.Thread(target=take_commands, args=[address], daemon=True).start()
uvicorn.Server(uvicorn.Config(app, loop=sys.argv[1], log_level="error")).run([listener])
