import asyncio
from datetime import UTC, datetime

import pytest
from django.http import JsonResponse
from django.test import AsyncClient, Client
from django.utils import timezone, translation
from django.utils.dateformat import format

from tests.frameworks.django_suites.project import configure, route
from tests.frameworks.worlds import NEAR_EXPIRY

configure(MIDDLEWARE=["django.middleware.locale.LocaleMiddleware"])

GERMAN, ENGLISH = "Montag 21:00", "Monday 12:00"


def opening(language: str, zone: str) -> str:
    return format(timezone.localtime(datetime(2030, 1, 7, 12, tzinfo=UTC)), "l H:i")


async def opening_async(language: str, zone: str) -> str:
    return opening(language, zone)


def active():
    return translation.get_language(), timezone.get_current_timezone_name()


def serve(cached, flavour):
    """Gives a function that visits a page, in a language and a zone."""

    def view(request):
        with timezone.override(request.GET["zone"]):
            return JsonResponse(function(*active()), safe=False)

    async def async_view(request):
        with timezone.override(request.GET["zone"]):
            return JsonResponse(await function(*active()), safe=False)

    def visit(language, zone):
        request = {"path": f"/page?zone={zone}", "headers": {"Accept-Language": language}}
        return (
            Client().get(**request) if flavour == "sync" else asyncio.run(AsyncClient().get(**request))
        ).json()

    function = cached(opening if flavour == "sync" else opening_async)
    route(page=view if flavour == "sync" else async_view)
    return visit


@pytest.mark.parametrize("flavour", ["sync", "async"])
def test_a_function_in_the_caller_has_the_active_language_and_zone(world, flavour):
    visit = serve(world.reader.cached(ttl="1h"), flavour)
    for _ in range(2):
        assert [visit("de", "Asia/Tokyo"), visit("en", "UTC")] == [GERMAN, ENGLISH]
        assert visit("de", "Asia/Tokyo") == GERMAN
        world.advance(NEAR_EXPIRY)


@pytest.mark.parametrize("flavour", ["sync", "async"])
def test_a_background_function_has_neither(world, flavour):
    assert serve(world.reader.cached(ttl="1h", background=True), flavour)("de", "Asia/Tokyo") == ENGLISH


def test_a_background_function_can_activate_what_it_is_passed(world):
    @world.reader.cached(ttl="1h", background=True)
    def activating(language: str, zone: str) -> str:
        with translation.override(language), timezone.override(zone):
            return opening(language, zone)

    assert activating("de", "Asia/Tokyo") == GERMAN


def test_a_language_that_one_background_load_leaves_active_does_not_reach_the_next(world):
    @world.reader.cached(ttl="1h", background=True)
    def careless(number: int) -> str:
        found = translation.get_language()
        translation.activate("de")
        return found

    assert set(map(careless, range(20))) == {"en-us"}
