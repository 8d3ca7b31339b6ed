"""Loaders for the monitor's tests."""

import threading

import warmer

VALUE = "the-cached-value"
entered, release = threading.Event(), threading.Event()


def item(id):
    if id.startswith("bad"):
        raise ValueError(f"no such item: {id}")
    if id == "slow":
        entered.set()
        release.wait(30)
    return warmer.ABSENT if id == "gone" else VALUE


def items(keys):
    return dict.fromkeys(keys, VALUE)


def many_keys():
    return map(str, range(3000))


def broken_keys():
    raise RuntimeError("the list is gone")


def reject(value):
    return False


def no_keys():
    return []
