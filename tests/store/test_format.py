"""The stored format. A failure of a pinned value here means that releases could no longer share a Redis."""

import math
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from redis.crc import key_slot

import warmer.store
from tests.reader.rig import Rig, announcements
from tests.support import RedisServer
from warmer.config import build_schedule
from warmer.policy.dependencies import Dependency
from warmer.policy.grace import Mark
from warmer.store import entry
from warmer.store.connection import scripts
from warmer.store.entry import Entry
from warmer.store.layout import PAGE, SLOTS, Layout, hash_tags

MINE, STAMP = b"defini", b"stampede"
times = st.floats(0, 4e9)
entries = st.builds(
    Entry,
    payload=st.binary(max_size=300),
    flags=st.integers(0, 63),
    loaded_at=times,
    as_of=times,
    expires_at=times,
    margin=st.floats(0, 65536, width=32),
    etag=st.just(b"") | st.binary(max_size=255),
    staged=st.none(),
    dependencies=st.just(()),
)
dependencies = st.lists(
    st.builds(Dependency, st.integers(0, 31), st.text(max_size=40), st.binary(min_size=8, max_size=8)),
    min_size=1,
    max_size=5,
).map(tuple)
marks = st.builds(
    lambda at, within, soft: Mark(at, within and at + within, soft or not within),
    st.integers(0, 100),
    st.none() | st.integers(1, 100),
    st.booleans(),
)
slots = st.lists(
    st.tuples(entries, st.sampled_from([MINE, b"others"]), st.sampled_from([STAMP, b"outdated"])),
    min_size=1,
    max_size=4,
    unique_by=lambda slot: slot[0].as_of,
)


def joined(slots):
    return entry.VERSION + b"".join(entry.pack(*slot)[1:] for slot in slots)


def read(raw, ttl=math.inf):
    found, unreadable, _ = entry.unpack_many(["k"], [raw], MINE, STAMP, ttl)
    return found["k"], unreadable


@pytest.fixture(scope="module")
def lua():
    """Evaluates an expression of `raw` and `now` with the scripts' own library."""
    folder = Path(warmer.store.__file__).parent / "lua"
    library = "".join(
        (folder / name).read_text() for name in ("_base.lua", "_keys.lua", "_cache.lua", "_entry.lua")
    )
    with RedisServer() as server:
        client = server.client()

        def evaluate(expression, raw, now=0):
            source = f"{library}\nlocal raw = a.raw\nnow = a.now\nreturn {expression}"
            arguments = (
                scripts.encode({"raw": raw, "now": now}),
                scripts.encode({"definition": MINE, "swr": 7}),
            )
            return client.eval(source, 1, "n:{0}:c:meta", *arguments)

        yield evaluate


def test_the_bytes_of_an_entry_are_pinned():
    value = Entry(b"\xa2v1", entry.HARD | entry.LAGGED, 1.0, 2.0, 3.0, 0.5, b'"e"')
    golden = bytes.fromhex(
        "01 646566696e69 7374616d70656465 14 3ff0000000000000 4000000000000000 4008000000000000"
        "3f000000 03 00000003 226522 a27631"
    )
    assert (entry.pack(value, MINE, STAMP), read(golden)) == (golden, (value, 0))
    assert (entry.ABSENT, entry.STAGED, entry.HARD, entry.SOFTENED, entry.LAGGED) == (1, 2, 4, 8, 16)
    assert entry.APART == 32


def test_the_names_fingerprint_and_messages_that_a_reader_writes_are_pinned(redis_server):
    client = redis_server.client()
    with Rig(redis_server, namespace="shop") as rig, announcements(redis_server, "shop") as heard:
        assert rig.cache(key={"id": "int", "lang": "str"}, tags=["t:{id}"]).set((7, "a:b"), {"n": 1})
        message = next(heard)
    assert message[1:] == [b"dropped", b"item", [b"7:a%3Ab"]]
    raw = client.get("shop:{0}:item:v:7:a%3Ab")
    assert (raw[:7].hex(), raw[49:]) == ("019f342d5c8c15", b"\x81\xa1n\x01")
    guards = client.mget("shop:{0}:item:guard", "shop:{0}:@tag:\0", "shop:{0}:@tag:t:7")
    assert raw[7:15] == entry.stamp(guards)


def test_the_place_of_a_key_on_a_cluster_is_pinned():
    layout = Layout(build_schedule({"redis": {"cluster": ["127.0.0.1:1"]}, "namespace": "shop"}))
    assert [layout.prefixes[layout.shard("item", text)] for text in ("1", "2", "é")] == [
        "shop:{40}:",
        "shop:{72}:",
        "shop:{0}:",
    ]


@pytest.mark.parametrize("shards", [1, 3, 32, 1024])
def test_each_shard_has_its_own_range_of_redis_s_slots(shards):
    ranges = [key_slot(f"n:{{{tag}}}:c:v:{{x}}".encode()) * shards // SLOTS for tag in hash_tags(shards)]
    assert ranges == list(range(shards))


@given(st.integers(0, 3 * PAGE), st.sampled_from([1, 2, 32]))
def test_splitting_puts_each_key_in_one_bounded_page_of_its_shard(count, shards):
    layout = Layout(build_schedule({"redis": {"cluster": ["127.0.0.1:1"], "shards": shards}}))
    split = layout.split("c", map(str, range(count)), PAGE)
    assert sorted(int(text) for _, page in split for text in page) == list(range(count))
    assert all(0 < len(page) <= PAGE and {layout.shard("c", t) for t in page} == {at} for at, page in split)


@given(entries, st.just(math.inf) | times)
def test_an_entry_reads_back_as_written_but_within_the_readers_ttl(value, ttl):
    expected = value._replace(expires_at=min(value.expires_at, value.loaded_at + ttl))
    if expected != value:
        expected = expected._replace(margin=value.margin * ttl / (value.expires_at - value.loaded_at))
    assert read(entry.pack(value, MINE, STAMP), ttl) == (expected, 0)


@given(slots)
def test_a_reader_gets_exactly_its_own_valid_slots_in_order_of_time(slots):
    chain, found = read(joined(slots))[0], []
    while chain:
        found.append(chain._replace(staged=None))
        chain = chain.staged
    assert found == sorted(
        (value for value, *owner in slots if owner == [MINE, STAMP]), key=lambda e: e.as_of
    )


@given(entries)
def test_every_truncation_of_an_entry_is_unreadable(value):
    raw = entry.pack(value, MINE, STAMP)
    assert {read(raw[:length]) for length in range(len(raw))} == {(None, 1)}


@given(slots)
def test_lua_rewrites_what_python_wrote_byte_for_byte(lua, slots):
    raw = joined(slots)
    assert lua("serialise(parse(raw))", raw) == raw
    assert bool(lua("single(raw)", raw)) == (len(slots) == 1)


@given(slots, st.data())
def test_lua_and_python_agree_on_which_damaged_strings_are_readable(lua, slots, data):
    raw = joined(slots)
    at = data.draw(st.integers(0, len(raw)))
    for damaged in (raw[:at], raw[:at] + data.draw(st.binary(min_size=1, max_size=4)) + raw[at + 1 :]):
        assert (lua("#parse(raw)", damaged) == 0) == bool(read(damaged)[1])


@given(st.lists(times, min_size=1, max_size=4, unique=True), times, st.booleans())
def test_lua_and_python_agree_on_the_value_in_force(lua, instants, now, has_present):
    """All slots are staged, but perhaps the first, which was loaded in the past."""
    values = [Entry(b"%d" % n, entry.STAGED, 0.0, at, 5e9, 0.0) for n, at in enumerate(instants)]
    values += [Entry(b"present", 0, -1.0, -1.0, 5e9, 0.0)] * has_present
    raw = joined([(value, MINE, STAMP) for value in values])
    in_force = read(raw)[0].at(now)
    picked = lua("(function(slot) return slot and body(slot) end)(pick(parse(raw), 'stampede'))", raw, now)
    assert picked == (in_force and in_force.payload)


def test_the_bytes_of_an_entry_with_dependencies_are_pinned():
    value = Entry(b"\xa2v1", 0, 1.0, 2.0, 3.0, 0.5, dependencies=(Dependency(3, "t", b"12345678"),))
    golden = bytes.fromhex(
        "02 646566696e69 7374616d70656465 00 3ff0000000000000 4000000000000000 4008000000000000"
        "3f000000 00 00000003 0000000e a27631 91 93 03 a174 a83132333435363738"
    )
    assert (entry.pack(value, MINE, STAMP), read(golden)) == (golden, (value, 0))


@given(entries, dependencies)
def test_dependencies_survive_python_and_lua_and_no_truncation_is_readable(lua, value, needs):
    value = value._replace(dependencies=needs)
    raw = entry.pack(value, MINE, STAMP)
    assert read(raw) == (value, 0)
    assert lua("serialise(parse(raw))", raw) == raw
    assert {read(raw[:length]) for length in range(len(raw))} == {(None, 1)}


@given(st.sampled_from([0, entry.ABSENT, entry.HARD]), st.integers(0, 100), st.lists(marks, max_size=4))
def test_lua_and_python_agree_on_what_marks_leave_and_none_extends_a_deadline(lua, flags, expires_at, marks):
    value = Entry(b"v", flags, 0.0, 0.0, float(expires_at), 2.0)
    for mark in marks:
        table = f"{{at = {mark.at}, deadline = {mark.deadline or 'nil'}, soft = {str(mark.soft).lower()}}}"
        marking = f"(function(slots) apply_mark(slots[1], {table}) return serialise(slots) end)(parse(raw))"
        before, value = value, value.marked(mark, 7)
        assert read(lua(marking, entry.pack(before, MINE, STAMP))) == (value, 0)
        assert not before.mark or value.mark.deadline <= before.mark.deadline
