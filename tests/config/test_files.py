import pytest

from warmer.config import load_schedule
from warmer.errors import ScheduleError

CACHE = "caches:\n  c: {python: a:b, ttl: 1h}\n"


def write(folder, files):
    for name, text in files.items():
        (folder / name).write_text(text)


def test_a_folder_is_merged_without_its_hidden_and_editor_files(tmp_path):
    write(tmp_path, {"a.yaml": CACHE + "imports: [x]", "b.YML": CACHE.replace(" c:", " d:") + "imports: y"})
    write(tmp_path, {"empty.yaml": "", "notes.yaml": "# later\n---\n", "stub.yaml": "caches:\n"})
    write(tmp_path, dict.fromkeys([".a.yaml", "._a.yaml", "a.yaml~", "#a.yaml#", "a.yaml.bak"], "]["))
    (tmp_path / ".#a.yaml").symlink_to("nowhere")
    schedule = load_schedule(tmp_path)
    assert (list(schedule.caches), schedule.imports) == (["c", "d"], ("x", "y"))


@pytest.mark.parametrize(("text", "line"), [(CACHE, 2), ("namespace: x", 1)])
def test_a_duplicate_across_files_names_both_places(tmp_path, text, line):
    write(tmp_path, {"a.yaml": text, "b.yaml": text})
    with pytest.raises(ScheduleError, match=rf"b.yaml:{line}: .* twice, here and at .*a.yaml:{line}"):
        load_schedule(tmp_path)


def test_a_url_in_place_of_the_path_is_refused_without_its_password():
    with pytest.raises(ScheduleError, match=r"got a URL.*redis=") as caught:
        load_schedule("redis://:opensesame@127.0.0.1:6379/0")
    assert "opensesame" not in repr(caught.value)


def test_the_default_path_is_the_variable_and_then_schedules(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("WARMER_SCHEDULE", raising=False)
    with pytest.raises(ScheduleError, match=r"schedules: .*No such file.*warmer init"):
        load_schedule()
    (tmp_path / "schedules").mkdir()
    with pytest.raises(ScheduleError, match=r"has 0 \.yaml"):
        load_schedule()
    write(tmp_path, {"schedules/a.yaml": "namespace: one", "other.yaml": "namespace: two"})
    assert load_schedule().namespace == "one"
    monkeypatch.setenv("WARMER_SCHEDULE", "other.yaml")
    assert load_schedule().namespace == "two"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(load, shop, encoding):
    text = shop.read_text(encoding="utf-8")
    assert load(text.replace("\n", "\r\n").encode(encoding)) == load(text.encode())


@pytest.mark.parametrize(
    ("content", "line", "expected"),
    [
        ("fleet: 1\nfleet: 2", 2, "twice, here and at s.yaml:1"),
        ("caches:\n\tc: 1", 2, "indent with spaces"),
        ("events:\n  e:\n    cron: */5 * * * *", 3, "put quotes"),
        ("events:\n  e:\n    cron: @daily", 3, "put quotes"),
        ("redis: {url: ${URL}}", 1, "put quotes"),
        ("setup: !!python/name:os.getcwd x", 1, "tags are not supported"),
        ("fleet:\xa01\nnamespace: a", 2, "no-break space"),
        ("namespace: ${WARMER_TEST_UNSET:-}", 1, "namespace is empty"),
        ("- a\n- b", 1, "must be a mapping"),
        ("fleet: 1\n# Köln".encode("cp1252"), 2, "save the file as UTF-8"),
        ("fleet: ${A B}", 1, "starts no variable"),
        ("fleet: ${A:-${B:-1}}", 1, "starts no variable"),
        ("\nfleet: ${WARMER_TEST_UNSET}", 2, "WARMER_TEST_UNSET is not set"),
        ("x-a: &a [*a]", 1, "no such anchor"),
        ("x-a: " + "[" * 100 + "]" * 100, 1, "nested more than 32"),
        ("x-a: &a " + "[" * 20 + "]" * 20 + "\nx-b: " + "[" * 20 + "*a" + "]" * 20, 2, "nested more than 32"),
        (
            "x-a: [&a0 x" + "".join(f", &a{n + 1} [{f'*a{n},' * 9}]" for n in range(9)) + "]",
            1,
            "100,000 values",
        ),
        ("x-a: [&a " + "x" * 10_000 + ", &b [" + "*a," * 40 + "]" + ", *b" * 40 + "]", 1, "10,000,000 char"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_file_that_cannot_be_read_gives_the_line_and_the_cause(faults, content, line, expected):
    [fault] = faults(content)
    assert fault.startswith(f"s.yaml:{line}: ")
    assert expected in fault


def test_a_schedule_with_nothing_in_it_is_refused(faults):
    assert "the schedule is empty" in faults("# to do\n---\n")[0]


def test_an_oversized_schedule_is_refused(faults):
    assert "larger than 1,000,000 bytes" in faults(b"#" * 1_000_001)[0]


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("${SET}", "a: [b] # ${EMPTY}"),
        ("${EMPTY:-x}-${WARMER_TEST_UNSET:-y}${EMPTY}", "x-y"),
        ("$${SET} $SET $$", "${SET} $SET $$"),
    ],
)
def test_the_environment_is_read_once_and_after_parsing(load, monkeypatch, written, value):
    monkeypatch.setenv("SET", "a: [b] # ${EMPTY}")
    monkeypatch.setenv("EMPTY", "")
    schedule = load(f"caches:\n  c:\n    python: a:b\n    ttl: 1h\n    version: {written}")
    assert schedule.caches["c"].version == value


@pytest.mark.parametrize(
    "text",
    [
        "fleet: ${SECRET}",
        "timezone: ${SECRET}",
        "redis: ${SECRET}",
        "redis: redis://user:hunter2/x@host",
        "redis: redis://user:hunter2@[host",
        "redis: {url: 'redis://h', password:hunter2}",
        "redis: {url: 'redis://h', password: *hunter2}",
        "redis: {url: 'redis://h', password: !hunter2 }",
        "redis: {cluster: ['redis://:hunter2@h']}",
        "broker: user:hunter2@host: x",
        "fleet: amqp://user:hunter2@host",
        "origins: {db: {'postgresql://user:hunter2@host'}}",
        "origins: {db: {url: 'host=h password=hunter2'}}",
        'origins: {db: {headers: {A: "hunter2\\nB: c"}}}',
        "origins: {db: {headers: {Authorization Bearer hunter2}}}",
        "origins: {db: {headers: {'Authorization:hunter2': [x]}}}",
        "caches: {c: {python: a:b, ttl: 1h, origin: '${SECRET}'}}",
        "caches: {c: {python: a:b, ttl: 1h, key: {a: int}, keep: [{a: '${SECRET}'}]}}",
        "caches: {c: {python: a:b, ttl: 1h, key: {a: int}, tags: '{${SECRET}}'}}",
    ],
)
def test_secrets_stay_out_of_faults(faults, monkeypatch, text):
    monkeypatch.setenv("SECRET", "hunter2")
    assert "hunter2" not in "".join(faults(text))
