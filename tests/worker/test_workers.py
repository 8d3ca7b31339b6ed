import sys

from tests.support import Fleet, Process, SentinelGroup, wait_until
from tests.support.fleet import WARMER, environment
from tests.worker.probe import round_trip, write_schedule
from warmer.worker import create_app


def test_a_worker_runs_nudges_quietly_through_restarts_and_stops_while_redis_is_away(redis_server, tmp_path):
    path = write_schedule(tmp_path, redis=redis_server.url, namespace="shop")
    app = create_app(path)
    with Fleet(path, beats=0) as fleet:
        [worker] = fleet.workers
        events = round_trip(app)
        assert events["task-received"]["name"].startswith("refresh:probe-")
        assert "'cache': 'probe-" in events["task-succeeded"]["result"]
        assert all(key.startswith("shop:") for key in redis_server.admin.keys("*"))
        for _ in range(3):
            redis_server.restart()
            round_trip(app)
        assert events["task-received"]["uuid"] not in worker.log()
        outages = worker.log().count("waiting for the broker")
        redis_server.kill()
        wait_until(lambda: worker.log().count("waiting for the broker") > outages, what="the loss to be seen")
        assert worker.stop() == 0


def test_a_prefork_worker_runs_nudges_in_its_children(redis_server, tmp_path):
    path = write_schedule(tmp_path, redis=redis_server.url)
    with Fleet(path, beats=0, worker_options=["--pool=prefork", "-c", "1"]) as fleet:
        assert "probe" in round_trip(create_app(path))["task-succeeded"]["result"]
        assert fleet.workers[0].stop() == 0


def test_a_worker_leaves_an_old_primary_that_lives_on_and_tells_no_secret(tmp_path):
    access = {"username": "app", "password": "data-secret", "sentinel_password": "watch-secret", "tls": True}
    with SentinelGroup(sentinels=2, **access) as group:
        path = write_schedule(tmp_path, redis=group.setting)
        for sentinel in group.sentinels:  # so that the old primary is not demoted, which cuts its clients
            sentinel.admin.execute_command("SENTINEL DEBUG", "publish-period", 60_000)
        with Fleet(path, beats=0) as fleet:
            old = group.primary()
            group.failover()
            app = create_app(path)
            round_trip(app)
            assert old.admin.role()[0] == "master"
            ask = app.control.inspect(timeout=10, limit=1)
            shown = repr([ask.stats(), ask.conf(), ask.report()])
            assert group.master in shown
            assert "-secret" not in shown + fleet.logs()


def test_an_attached_app_warms_through_its_own_broker_and_keeps_its_own_queue(redis_server, tmp_path):
    write_schedule(tmp_path, redis=redis_server.url)
    source = f"""
import celery, warmer.worker
app = celery.Celery("shop", broker="{redis_server.url[:-1]}5", set_as_current=False)
app.conf.broker_transport_options = {{"global_keyprefix": "theirs:"}}
warmer.worker.attach(app, {str(tmp_path / "schedule.yaml")!r})
"""
    (tmp_path / "shop.py").write_text(source)
    exec(source, shop := {})
    options = {"cwd": tmp_path, "env": environment()}
    command = [sys.executable, "-m", "celery", "-A", "shop", "worker", "-E", "-Pthreads", "-linfo"]
    with (
        Process([*command, "--without-mingle"], tmp_path / "worker.log", **options) as worker,
        Process([*WARMER, "beat", "--app", "shop:app"], tmp_path / "beat.log", **options) as beat,
    ):
        worker.wait_for_log("worker is ready")
        beat.wait_for_log("beat is ready")
        round_trip(shop["app"])
        [queues] = shop["app"].control.inspect(timeout=10, limit=1).active_queues().values()
        assert {queue["name"] for queue in queues} == {"celery", "warmer.warmer"}
        assert not redis_server.admin.keys("warmer:celery:*")
        assert beat.stop() == 0
    assert not list(tmp_path.glob("celerybeat*"))
