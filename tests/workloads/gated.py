"""An asyncio program for `check`. Once its loop runs it may look at a file, and imports."""

import asyncio
import importlib
import os
import sys


async def main():
    await asyncio.sleep(0.05)
    if sys.argv[1] == "look":
        os.stat("/etc/passwd")
    for name in ["decimal", "email.parser"]:
        await asyncio.sleep(0.15)
        importlib.import_module(name)


asyncio.run(main())
