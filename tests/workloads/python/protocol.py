"""The workload protocol: a greeting, then one JSON line for each command."""

import json
import os
import platform
import signal
import sys
import time


def say(**fields):
    os.write(1, json.dumps(fields).encode() + b"\n")


def greet(**fields):
    signal.alarm(120)
    say(pid=os.getpid(), version=platform.python_version(), **fields)


def next_line():
    """The line after the caller's, and the lines of its callers, as Python itself has them."""
    sites = []
    frame = sys._getframe(1)
    while frame:
        code = frame.f_code
        name = getattr(code, "co_qualname", code.co_name)
        line = frame.f_lineno + (0 if sites else 1)
        sites.append({"function": name, "file": code.co_filename, "line": line})
        frame = frame.f_back
    return sites


def span(began, **fields):
    return {"start_ns": began, "duration_ns": time.monotonic_ns() - began, **fields}
