"""Reaching Redis: sockets, the health of each server, topologies, and how commands and scripts travel."""
