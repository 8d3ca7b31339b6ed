"""Hooks for SQLAlchemy. Each module imports it only once the app has."""
