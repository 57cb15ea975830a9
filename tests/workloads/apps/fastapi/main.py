"""A FastAPI service with two faults: a blocking call in a coroutine, and a very large reply."""

import time

from fastapi import FastAPI

app = FastAPI()
ORDERS = [{"id": number, "title": f"Order {number}"} for number in range(60_000)]


@app.get("/orders")
async def list_orders():
    return ORDERS


@app.get("/orders/{number}/invoice")
async def invoice(number: int):
    time.sleep(0.3)  # planted
    return {"number": number}
