"""A Django project in one file, with an asynchronous view that hashes a password on the loop."""

from django.conf import settings
from django.contrib.auth.hashers import make_password
from django.core.asgi import get_asgi_application
from django.http import JsonResponse
from django.urls import path

settings.configure(ALLOWED_HOSTS=["127.0.0.1"], ROOT_URLCONF=__name__, SECRET_KEY="test")


async def sign_up(request, name):
    hashed = make_password(name)  # planted
    return JsonResponse({"length": len(hashed)})


urlpatterns = [path("users/<name>/sign-up", sign_up)]
application = get_asgi_application()
