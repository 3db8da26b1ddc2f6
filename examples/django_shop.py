"""A Django shop in one file, which calls the library in process.

    pip install django gunicorn
    gunicorn --chdir examples --preload --workers 4 django_shop:app

In a project, declare the experiment in a module that the views import. liveband has connections
and transactions of its own, and Django's migrations leave its tables alone.
"""

import secrets

from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.http import HttpRequest, JsonResponse
from django.urls import path
from django.views.decorators.http import require_POST

from liveband import Experiment

button = Experiment("buy-button", arms=["blue", "green"], window="1h", fallback="blue")


def product_page(request: HttpRequest) -> JsonResponse:
    visitor = request.session.setdefault("visitor", secrets.token_hex(16))
    return JsonResponse({"button": button.choose(visitor).arm})


@require_POST
def buy(request: HttpRequest) -> JsonResponse:
    if "visitor" not in request.session:
        return JsonResponse({"status": "unknown"})
    return JsonResponse({"status": button.record(1, unit=request.session["visitor"]).status})


urlpatterns = [path("", product_page), path("buy", buy)]

settings.configure(
    ROOT_URLCONF=__name__,
    SECRET_KEY=secrets.token_hex(),
    ALLOWED_HOSTS=["localhost", "127.0.0.1"],
    MIDDLEWARE=["django.contrib.sessions.middleware.SessionMiddleware"],
    SESSION_ENGINE="django.contrib.sessions.backends.signed_cookies",
)
app = get_wsgi_application()
