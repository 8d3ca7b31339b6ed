"""Loads that wait for other loads of their origin neither get stuck nor exceed its `concurrency`."""

import asyncio
import threading
from functools import partial

import pytest

import warmer
from tests.reader.rig import PATIENCE
from tests.support import wait_until
from tests.warming.rig import Origin
from warmer.origins import waits

EITHER_WAY = pytest.mark.parametrize("background", [False, True], ids=["in the caller", "in the background"])


def process(rig, concurrency):
    """A decorator with limits that no test outwaits, so that a stuck load cannot end by its deadline."""
    limits = {"concurrency": concurrency, "timeout": 3 * PATIENCE}
    reader = rig.process(origins={"db": limits, "api": limits})
    return lambda **options: reader.cached(**{"ttl": "1h", "wait": 3 * PATIENCE} | options)


def queue(rig):
    """That of the origin "db"."""
    (reader,) = rig._readers
    bound = [upkeep.cache.bound for upkeep in reader._runtime().upkeeps()]
    return next(each for each in bound if each.settings.origin.name == "db").queue


def queued(rig):
    return len(queue(rig)._waiting)


@EITHER_WAY
@pytest.mark.parametrize(
    "between", [None, {}, {"origin": "api"}], ids=["directly", "unbudgeted", "other origin"]
)
def test_a_load_with_the_only_slot_can_use_a_key_that_another_caller_is_queueing_for(
    sync_rig, background, between
):
    cached = process(sync_rig, 1)
    has_slot, go_on, calls = threading.Event(), threading.Event(), []

    @cached(origin="db", background=background)
    def inner():
        calls.append("inner")
        return 1

    @cached(**between or {})
    def middle():
        return inner()

    wanted = inner if between is None else middle

    @cached(origin="db")
    def outer():
        has_slot.set()
        go_on.wait(PATIENCE)
        return wanted() + 1

    first = sync_rig.spawn(outer)
    assert has_slot.wait(PATIENCE)
    second = sync_rig.spawn(wanted)
    wait_until(lambda: queued(sync_rig), what="the second caller to queue")
    go_on.set()
    assert (first.result(PATIENCE), second.result(PATIENCE), calls) == (2, 1, ["inner"])


@EITHER_WAY
@pytest.mark.parametrize("concurrency", [1, 3])
def test_a_load_that_awaits_many_others_keeps_to_concurrency(sync_rig, background, concurrency):
    cached, origin = process(sync_rig, concurrency), Origin()
    origin.gate.clear()

    @cached(origin="db", background=background)
    async def item(id: int):
        return await asyncio.to_thread(origin.one, id)

    @cached(origin="db")
    async def page():
        return await asyncio.gather(*map(item, range(8)))

    read = sync_rig.spawn(asyncio.run, page())
    wait_until(lambda: origin.active >= concurrency and len(origin.calls) + queued(sync_rig) == 8)
    origin.gate.set()
    assert read.result(PATIENCE) == [f"value {id}" for id in range(8)]
    assert max(call.concurrency for call in origin.calls) == concurrency


def test_a_load_that_has_borrowed_a_slot_lends_it_to_one_that_waits_in_line_behind_it(sync_rig):
    cached = process(sync_rig, 1)

    @cached(origin="db")
    async def step(id: int):
        return await step(id + 1) + 1 if id < 3 else 0

    @cached(origin="db")
    async def page():
        return await asyncio.gather(*map(step, range(4)))

    assert sync_rig.spawn(asyncio.run, page()).result(PATIENCE) == [3, 2, 1, 0]


def test_a_borrowed_slot_stays_taken_after_its_lender_has_given_up(sync_rig):
    cached, origin = process(sync_rig, 1), Origin()
    origin.gate.clear()

    @cached(origin="db", background=True)
    async def item(id: int):
        return await asyncio.to_thread(origin.one, id)

    @cached(origin="db")
    async def page():
        read = asyncio.ensure_future(item(1))
        await asyncio.to_thread(origin.wait_for_calls, 1)
        read.cancel()
        return "without it"

    @cached(origin="db", wait="300ms")
    def other():
        return "loaded"

    async def main():
        assert await page() == "without it"
        with pytest.raises(warmer.Unavailable, match="no budget"):
            await asyncio.to_thread(other)
        origin.gate.set()
        assert await item(1) == "value 1"

    asyncio.run(main())
    assert other() == "loaded"


def test_a_lender_does_not_pass_on_a_slot_that_its_borrower_is_still_using(sync_rig, far):
    cached, origin = process(sync_rig, 1), Origin()
    origin.gate.clear()

    @cached(origin="db", background=True)
    async def item():
        return await asyncio.to_thread(origin.one, 1)

    @cached(origin="db")
    async def page(id: int):
        if id:
            return origin.active
        read = asyncio.ensure_future(item())
        await asyncio.to_thread(wait_until, lambda: queue(sync_rig)._spare_tokens and origin.active)
        read.cancel()

    async def main():
        lender = asyncio.ensure_future(page(0))
        await asyncio.to_thread(origin.wait_for_calls, 1)
        others = asyncio.gather(*map(page, range(1, 5)))
        await lender
        await asyncio.wait([others], timeout=0.2)  # time enough to start
        origin.gate.set()
        return await others

    assert asyncio.run(main()) == [0, 0, 0, 0]


def test_a_slot_is_not_lent_again_while_a_call_that_was_given_up_still_has_it(sync_rig):
    cached, origin = process(sync_rig, 1), Origin()
    origin.gate.clear()
    slow = cached(origin="db", name="slow", background=True, wait="300ms", default="none")(origin.one)

    @cached(origin="db", wait="300ms", default="refused")
    def middle(id: int):
        return slow(id)

    @cached(origin="db")
    def top():
        return [middle(id) for id in range(3)]

    try:
        assert (top()[1:], len(origin.calls)) == (["refused", "refused"], 1)
    finally:
        origin.gate.set()


def test_a_load_that_has_got_its_key_lends_nothing_to_the_later_batches_of_another_caller(sync_rig):
    cached, batches = process(sync_rig, 1), []
    has_slot, go_on = threading.Event(), threading.Event()

    @cached(origin="db", batch=2)
    def items(ids: list[int]) -> dict[int, int]:
        batches.append(ids)
        return {id: id for id in ids}

    @cached(origin="db", wait="300ms", default="refused")
    def probe():
        return "loaded"

    @cached(origin="db")
    def page():
        has_slot.set()
        go_on.wait(PATIENCE)
        items([2])
        assert sync_rig.spawn(probe).result(PATIENCE) == "refused"  # the budget has been asked again
        return len(batches)

    first = sync_rig.spawn(page)
    assert has_slot.wait(PATIENCE)
    second = sync_rig.spawn(items, list(range(8)))
    wait_until(lambda: queued(sync_rig), what="the first batch to queue")
    go_on.set()
    assert (first.result(PATIENCE), len(second.result(PATIENCE))) == (2, 8)
    assert not waits.any_waits(items.name)


def test_a_batch_that_outlives_its_lender_needs_a_slot_for_each_of_its_halves(sync_rig):
    cached, origin = process(sync_rig, 1), Origin(answer=lambda id: 1 / id)
    began, may_fail, has_slot, done = (threading.Event() for _ in range(4))

    @cached(origin="db", background=True, batch=2)
    async def items(ids: list[int]):
        began.set()
        await asyncio.to_thread(may_fail.wait, PATIENCE)
        return origin.many(ids)

    @cached(origin="db")
    async def page():
        read = asyncio.ensure_future(items([0, 1]))
        await asyncio.to_thread(began.wait, PATIENCE)
        read.cancel()

    @cached(origin="db")
    def other():
        has_slot.set()
        done.wait(PATIENCE)

    async def main():
        await page()
        holding = sync_rig.spawn(other)
        await asyncio.to_thread(wait_until, lambda: queued(sync_rig))
        may_fail.set()
        await asyncio.to_thread(has_slot.wait, PATIENCE)
        await asyncio.to_thread(wait_until, lambda: len(origin.calls) > 1 or queued(sync_rig))
        await asyncio.sleep(0.2)  # time enough for a half to start
        calls = len(origin.calls)
        done.set()
        await asyncio.wrap_future(holding)
        return calls, await items([1])

    assert asyncio.run(main()) == (1, {1: 1.0})


def test_a_function_that_has_lost_its_slot_to_the_timeout_has_none_to_lend(sync_rig):
    reader = sync_rig.process(origins={"db": {"concurrency": 1, "timeout": "200ms"}})
    started, has_slot, done = (threading.Event() for _ in range(3))

    @reader.cached(ttl="1h", origin="db", wait="300ms", default="refused")
    def inner():
        return "loaded"

    @reader.cached(ttl="1h", origin="db")
    def late():
        started.set()
        has_slot.wait(PATIENCE)
        return inner()

    @reader.cached(ttl="1h", origin="db", background=True, default="given up")
    def holder():
        has_slot.set()
        done.wait(PATIENCE)

    read = sync_rig.spawn(late)
    assert started.wait(PATIENCE)
    sync_rig.spawn(holder)
    try:
        assert read.result(PATIENCE) == "refused"
    finally:
        done.set()


def test_a_function_that_hangs_inside_another_frees_their_slot_at_the_timeout(sync_rig):
    reader = sync_rig.process(origins={"db": {"concurrency": 1, "timeout": "200ms"}})
    cached, origin = partial(reader.cached, ttl="1h", origin="db"), Origin()
    origin.gate.clear()
    inner = cached(name="inner")(origin.one)

    @cached()
    def outer():
        return inner(1)

    @cached()
    def other():
        return "loaded"

    sync_rig.spawn(outer)
    origin.wait_for_calls(1)
    try:
        assert other() == "loaded"
    finally:
        origin.gate.set()


def test_a_function_keeps_its_slot_past_the_timeout_while_it_goes_on_lending_it(sync_rig):
    reader = sync_rig.process(origins={"db": {"concurrency": 1, "timeout": "2s"}})
    cached, origin = partial(reader.cached, ttl="1h", origin="db", wait=PATIENCE), Origin(delay=0.1)
    inner = cached(name="inner")(origin.one)

    @cached()
    def middle():
        return [inner(id) for id in range(25)]

    @cached()
    def outer():
        return middle()

    read = sync_rig.spawn(outer)
    origin.wait_for_calls(1)
    inner(-1)
    read.result(PATIENCE)
    assert origin.keys() == [*range(25), -1]
