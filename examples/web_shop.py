"""A shop that tests the colour of its buy button.

    pip install flask gunicorn
    gunicorn --chdir examples --preload --workers 4 web_shop:app

The experiment is declared once, before the fork, and every worker uses that object.
"""

import secrets
import time

from flask import Flask, Response, jsonify, request

from liveband import Experiment, InvalidInput, StoreUnavailable

app = Flask(__name__)
button = Experiment("buy-button", arms=["blue", "green"], window="1h", fallback="blue")


@app.get("/")
def product_page() -> Response:
    visitor = request.cookies.get("visitor") or secrets.token_urlsafe()
    page = jsonify(button=button.choose(unit=visitor).arm)
    page.set_cookie("visitor", visitor, httponly=True, samesite="Lax")
    return page


@app.post("/buy")
def buy() -> Response:
    visitor = request.cookies.get("visitor") or "none"
    # Only purchases are reported: a visitor who stays silent counts as 0.
    try:
        status: str = button.record(1, unit=visitor, at=time.time()).status
    except StoreUnavailable:
        # The sale goes on. A real shop would queue this call, with its time, and repeat it.
        status = "unavailable"
    return jsonify(status=status)


@app.errorhandler(InvalidInput)
def bad_cookie(error: InvalidInput) -> tuple[Response, int]:
    return jsonify(error=str(error)), 400
