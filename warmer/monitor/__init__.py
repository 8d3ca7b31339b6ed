"""Watching and forecasting. Import the modules themselves: some load large libraries."""
