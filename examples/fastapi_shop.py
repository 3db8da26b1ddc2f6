"""A FastAPI shop that calls the library in process, and also serves it to other programs.

pip install fastapi uvicorn
uvicorn --app-dir examples fastapi_shop:app
"""

import secrets
from typing import Annotated

from fastapi import Cookie, FastAPI, Response

from liveband import Experiment
from liveband.web import create_app

app = FastAPI()
button = Experiment("buy-button", arms=["blue", "green"], window="1h", fallback="blue")
Visitor = Annotated[str | None, Cookie(pattern=r"^[0-9a-f]{32}$")]


@app.get("/")
async def product_page(response: Response, visitor: Visitor = None) -> dict[str, str | int]:
    visitor = visitor or secrets.token_hex(16)
    response.set_cookie("visitor", visitor, httponly=True)
    return {"button": (await button.achoose(visitor)).arm}


@app.post("/buy")
async def buy(visitor: Visitor = None) -> dict[str, str]:
    if visitor is None:
        return {"status": "unknown"}
    return {"status": (await button.arecord(1, unit=visitor)).status}


# Optional: the whole HTTP service, under /liveband. Its callers need a key.
app.mount("/liveband", create_app(require_key=True))
