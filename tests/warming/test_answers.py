from tests.support import wait_until
from warmer.config import add_caches
from warmer.monitor.observer import Observer


class Gone(Exception):
    pass


def test_a_kept_function_whose_row_has_gone_is_no_problem_and_returns_with_it(rig):
    rig.define()
    reader, rows, calls = rig.reader(), {}, []

    @reader.cached(ttl="1h", name="row", keep=[1], answer_on=Gone, missing_ttl="1s")
    def row(id: int) -> str:
        calls.append(id)
        if id not in rows:
            raise Gone
        return rows[id]

    rig.schedule = add_caches(rig.schedule, [reader._functions["row"].settings()])
    rig.start()
    wait_until(lambda: len(calls) >= 3)
    with Observer(rig.schedule) as observer:
        assert observer.snapshot().problems == []
    rows[1] = "back"
    rig.wait_warm("row", [1], "back")
