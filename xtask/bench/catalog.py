"""A FastAPI service on the loopback port in argv[1], whose requests each take a few short steps."""

import copy
import hashlib
import json
import sys

import uvicorn
from fastapi import Depends, FastAPI
from pydantic import BaseModel

SETTINGS = {f"feature-{number}": {"on": True, "regions": [1, 2, 3]} for number in range(25)}
STORED = json.dumps([{"id": number, "name": f"Item {number}"} for number in range(150)])


class Item(BaseModel):
    id: int
    name: str


async def authenticate():
    return hashlib.pbkdf2_hmac("sha256", b"token", b"salt", 300).hex()


async def load_settings():
    return copy.deepcopy(SETTINGS)


def load_items():
    return [Item(**row) for row in json.loads(STORED)]


app = FastAPI()


@app.get("/", dependencies=[Depends(authenticate), Depends(load_settings)])
async def catalog():
    return {"items": load_items()[:10]}


uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), log_level="warning")
