import os
from pathlib import Path

from flask import Flask, abort, request
from flask_sqlalchemy import SQLAlchemy
from sqlalchemy.orm import Mapped, mapped_column

import warmer

HERE = Path(__file__).resolve().parent

app = Flask(__name__)
app.config["SQLALCHEMY_DATABASE_URI"] = os.environ.get("DATABASE_URL") or f"sqlite:///{HERE}/shop.db"
db = SQLAlchemy(app)
reader = warmer.Reader(HERE / "schedules")


class Product(db.Model):
    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str]
    cents: Mapped[int]


# Runs in the request, with the request's session.
@reader.cached(ttl="1h", name="card")
def card(id: int) -> dict:
    product = db.get_or_404(Product, id)
    return {"name": product.name, "cents": product.cents}


# With `keep` it runs in the background, with an app context and a session of its own.
@reader.cached(ttl="10m", name="cheapest", keep={"keys": [3]})
def cheapest(count: int) -> list[str]:
    return list(db.session.scalars(db.select(Product.name).order_by(Product.cents).limit(count)))


@app.get("/")
def front_page():
    return reply(cheapest.lookup(3))


@app.get("/products/<int:id>")
def show(id):
    return reply(card.lookup(id))


@app.put("/products/<int:id>")
def save(id):
    name, cents = request.form["name"], request.form.get("cents", type=int)
    if cents is None:
        abort(400, "cents must be a whole number")
    db.session.merge(Product(id=id, name=name, cents=cents))
    if "preview" in request.args:
        return card.refresh(id)  # sees the change, which is not committed, and so stores nothing
    db.session.commit()
    card.invalidate(id)
    cheapest.clear()
    return card(id)


def reply(result):
    return result.value, {"X-Source": result.source, "X-Process": os.getpid()}


@app.cli.command()
def create_tables():
    db.create_all()
