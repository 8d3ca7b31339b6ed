"""Hooks for Django. Each module imports it only once the app has."""
