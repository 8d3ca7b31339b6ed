import os

import pytest

os.environ["DATABASE_URL"] = "sqlite://"  # in memory

from app import app, db


@pytest.fixture
def client():
    with app.app_context():
        db.drop_all()
        db.create_all()
    client = app.test_client()
    client.put("/products/1", data={"name": "Tea", "cents": 400})
    return client


def test_a_saved_change_shows_at_once(client):
    assert client.get("/").json == ["Tea"]
    client.put("/products/1", data={"name": "Green tea", "cents": 500})
    assert client.get("/").json == ["Green tea"]
    assert client.get("/products/1").json == {"name": "Green tea", "cents": 500}


def test_the_page_outlasts_the_database(client, caches):
    caches.advance("90m")
    with caches.outage():
        assert client.get("/products/1").json["name"] == "Tea"
