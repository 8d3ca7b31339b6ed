"""Reads what a database knows of its own tables, views and functions."""

from warmer.origins.catalogue.postgres import PostgresCatalogue
from warmer.origins.catalogue.sqlite import SqliteCatalogue
from warmer.origins.database import Database
from warmer.queries.relations import Catalogue


def read_catalogue(database: Database, primary: Database) -> Catalogue:
    """Names mean what they do to loaders, on `database`. Reverse queries have the rights of `primary`.

    A table is read when it is first asked for, since a database may have a schema for each of many tenants.
    """
    return SqliteCatalogue(database) if database.dialect == "sqlite" else PostgresCatalogue(database, primary)
