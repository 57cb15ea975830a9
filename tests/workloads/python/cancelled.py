"""A task ends inside a cancel scope. With anyio 4.13.0, cancelling that scope spins for ever."""

import asyncio

import anyio
from protocol import greet


async def enter(scope):
    scope.__enter__()


async def main():
    scope = anyio.CancelScope()
    await asyncio.create_task(enter(scope))
    scope.cancel()
    greet()
    await asyncio.Event().wait()


asyncio.run(main())
