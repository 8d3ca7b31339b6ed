"""An app's use of its database, through SQLAlchemy. django_client.py has the same methods."""

from contextlib import contextmanager

from sqlalchemy import create_engine, delete, select, text, update
from sqlalchemy.exc import NoResultFound
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from tests.transparency.table import GIVE_UP, Table


class Base(DeclarativeBase):
    pass


class Product(Base):
    __tablename__ = "product"

    id: Mapped[int] = mapped_column(primary_key=True)
    price: Mapped[str]


class Database(Table):
    NotFound = NoResultFound

    def __init__(self, url, pool=None, **table):
        super().__init__(url, **table)
        self._engine = create_engine(
            url.replace("postgresql:", "postgresql+psycopg:"),
            connect_args={"options": self.options},
            pool_size=pool or 8,
            max_overflow=0 if pool else -1,
            pool_timeout=GIVE_UP,
        )

    def client(self, **session_options):
        return Client(Session(self._engine, **session_options))

    def close(self):
        self._engine.dispose()
        super().close()


class Client:
    def __init__(self, session):
        self._session = session
        self._begun = False
        self._savepoints = []
        self._objects = set()  # the identity map keeps only what the app does

    @contextmanager
    def step(self):
        """Unless a transaction was begun, each step is one."""
        try:
            yield
        except BaseException:
            if not self._begun:
                self.rollback()
            raise
        if not self._begun:
            self.commit()

    def begin(self, level):
        self._begun = True
        self._session.connection(execution_options={"isolation_level": level})

    def commit(self):
        try:
            self._session.commit()
        except BaseException:
            self.rollback()
            raise
        self._begun, self._savepoints = False, []

    def rollback(self):
        self._begun, self._savepoints = False, []
        self._session.rollback()

    def savepoint(self):
        self._savepoints.append(self._session.begin_nested())

    def end_savepoint(self, keep):
        if self._savepoints:
            self._savepoints.pop().commit() if keep else self._savepoints.pop().rollback()

    def close(self):
        self._begun, self._savepoints, self._objects = False, [], set()
        self._session.close()

    def price(self, id):
        return self._hold(self._session.get_one(Product, id)).price

    def prices(self, ids):
        found = self._session.scalars(select(Product).where(Product.id.in_(ids)))
        return {product.id: self._hold(product).price for product in found}

    def lock(self, id):
        self._session.execute(select(Product.id).where(Product.id == id).with_for_update())

    def execute(self, sql):
        self._session.execute(text(sql))

    def assign(self, id, price):
        """Changes an object, and leaves the flush for later."""
        if product := self._session.get(Product, id):
            self._hold(product).price = price
        else:
            self._session.add(self._hold(Product(id=id, price=price)))

    def save(self, id, price):
        self.assign(id, price)
        self._session.flush()

    def update(self, id, price):
        self._session.execute(update(Product).where(Product.id == id).values(price=price))

    def update_many(self, id, price):
        self._session.bulk_update_mappings(Product, [{"id": id, "price": price}])

    def delete(self, id):
        self._session.delete(self._session.get_one(Product, id))

    def delete_many(self, id):
        self._session.execute(delete(Product).where(Product.id == id))

    def _hold(self, product):
        self._objects.add(product)
        return product
