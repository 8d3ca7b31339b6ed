"""Random tables, and random queries over them that give the same rows each time they run."""

from dataclasses import dataclass

WORDS = [
    "cafe",
    "Cafe",
    "CAFE",
    "café",
    "cafe ",
    "tea",
    "Tea",
    "t-e-a",
    "7",
    "07",
    "ß",
    "ss",
    "茶",
    "😀",
    "😁",
]
LAX = "CREATE COLLATION lax (provider = icu, locale = 'und-u-ks-level1', deterministic = false)"
TEXT_TYPES = {
    "sqlite": ["text", "text COLLATE NOCASE", "text COLLATE RTRIM"],
    "postgresql": ["text", "citext", "char(6)", "text COLLATE lax"],
    "mysql": [
        f"varchar(6) COLLATE utf8mb4_{name}" for name in ("general_ci", "unicode_ci", "bin", "nopad_bin")
    ],
}


@dataclass
class Case:
    query: str
    fields: dict
    keys: list
    ordered: bool
    merges: bool  # rows are merged, so the database may give the key in any spelling that it holds equal


def fill(db, rng):
    """Tables `a` and `b`. Each has a number `g`, the same as text `t`, and words in each type: `w0`, `w1`."""
    types = TEXT_TYPES[db.kind]
    words = ", ".join(f"w{at} {kind}" for at, kind in enumerate(types))
    for table in "ab":
        db.run(f"DROP TABLE IF EXISTS {table}")
        db.run(f"CREATE TABLE {table} (id integer PRIMARY KEY, g integer, n integer, t varchar(6), {words})")
        rows = []
        for id in range(1, 25):
            group = rng.choice([None, *range(1, 7)])
            row = [id, group, rng.randrange(4), group and str(group), *rng.choices(WORDS, k=len(types))]
            rows.append(f"({', '.join(map(db.literal, row))})")
        db.run(f"INSERT INTO {table} VALUES {', '.join(rows)}")
    db.run("CREATE INDEX by_word ON a (w1)")


def generate(kind, rng):
    """About half of the queries have a step that mixes keys."""

    def pick(safe, risky):
        return rng.choice(risky if rng.random() < 0.13 else safe)

    word = f"w{rng.randrange(len(TEXT_TYPES[kind]))}"
    numbers = ["1", "01", "2", "3", "03", "9"]
    choices = [[("g", "int", range(8))]] * 3 + [[(word, "str", WORDS)]] * 4 + [[("g", "str", numbers)]]
    choices.append([("n", "int", range(3)), (word, "str", WORDS)])
    if kind != "postgresql":
        choices.append([("t", "int", range(8))])
    parts = rng.choice(choices)
    names = ["k", "j"][: len(parts)]
    drawn = [tuple(rng.choice(values) for *_, values in parts) for _ in range(rng.randint(2, 12))]
    keys = [key if len(key) > 1 else key[0] for key in dict.fromkeys(drawn)]
    columns = ", ".join(f"a.{column}" for column, *_ in parts)
    test = f"({columns}) IN :keys" if len(parts) > 1 else f"{columns} IN :keys"

    join = rng.choice(
        ["", "", "JOIN b ON b.g = a.g", "LEFT JOIN b ON b.id = a.id + 9", "RIGHT JOIN b ON b.id = a.n"]
    )
    others = test.replace("a.", "c.")
    where = pick(
        [
            test,
            f"{test} AND a.n < 3",
            f"(a.n = 0 OR a.id > 5) AND {test}",
            f"{test} AND a.n > (SELECT min(n) FROM b)",
        ],
        [
            f"{test} OR a.n = 0",
            f"NOT ({test})",
            test.replace(" IN", " NOT IN"),
            f"a.n IN (SELECT c.n FROM b c WHERE {others})",
            f"{test} AND a.n >= (SELECT avg(c.n) FROM a c WHERE {others})",
        ],
    )
    if rng.random() < 0.12 and not join:
        join, where = f"{pick(['JOIN'], ['LEFT JOIN', 'RIGHT JOIN'])} b ON b.g = a.g AND {test}", "a.n < 9"
    shown = pick([columns], [columns.replace("a.", "b.") if join else columns.replace("a.g", "a.n")])
    items = [f"{column} AS {name}" for column, name in zip(shown.split(", "), names, strict=True)]
    row = "a.id * 100 + coalesce(b.id, 0)" if join else "a.id"
    row = "coalesce(a.id, 0) * 100 + b.id" if "RIGHT" in join else row
    distinct = group = ""
    shape = rng.choice(["rows", "rows", "window", "group", "group", "subquery", "distinct"])
    if shape == "group":
        loose = [f"{columns}, a.n % 2"] if kind == "postgresql" else ["a.n", ""]
        by = pick([shown, f"{shown}, a.n"], loose)
        group = f"GROUP BY {shown if kind == 'postgresql' and shown != columns else by}" if by else ""
        total = pick(["sum(a.n)", "count(*)"], ["sum(count(*)) OVER ()"])
        items += [f"coalesce(min({row}), 0) AS r", f"{total} AS v"]
    elif shape == "distinct" and kind == "postgresql":
        distinct = f"DISTINCT ON ({(on := pick([shown], ['a.n']))})"
        items += [f"{row} AS r", "a.n AS v"]
        group = f"ORDER BY {on}, r"
    elif shape == "distinct":
        distinct = "DISTINCT"
        items += ["a.n AS r", "a.n AS v"]
    else:
        over = pick([f"PARTITION BY {columns}", f"PARTITION BY a.n, {columns}"], ["", "PARTITION BY a.n"])
        value = {
            "rows": "a.n",
            "window": f"{rng.choice(['row_number()', 'sum(a.n)', 'lag(a.n)'])} OVER ({over} ORDER BY {row})",
            "subquery": "(SELECT c.id FROM b c WHERE c.n = a.n ORDER BY c.id DESC LIMIT 1)",
        }[shape]
        items += [f"{row} AS r", f"{value} AS v"]
    query = f"SELECT {distinct} {', '.join(items)} FROM a {join} WHERE {where} {group}"

    outer, ordered = ", ".join(names), "ORDER BY" not in group
    for depth in range(rng.choice([0, 0, 1, 1, 2])):
        query += pick([""], [f" ORDER BY r, v, {outer} LIMIT 5" if ordered else " LIMIT 5"])
        value = pick(["v", f"rank() OVER (PARTITION BY {outer} ORDER BY r)"], ["count(*) OVER ()"])
        select, condition = f"SELECT {outer}, r, {value} AS v FROM", rng.choice(["", "WHERE v < 3"])
        table = f"x{depth}"
        query = pick(
            [
                f"{select} ({query}) {table} {condition}",
                f"WITH {table} AS ({query}) {select} {table} {condition}",
            ],
            [
                f"WITH {table} AS ({query}) {select} {table} WHERE r > (SELECT min(r) FROM {table})",
                f"WITH {table} AS ({query}) {select} {table} EXCEPT SELECT {outer}, r + 1, v FROM {table}",
            ],
        )
        ordered = True
    ordered = ordered and rng.random() < 0.7
    if ordered:
        query += f" ORDER BY r DESC, v, {outer}" + pick([""], [" LIMIT 3", " LIMIT 9 OFFSET 1"])
    fields = {name: kind for name, (_, kind, _) in zip(names, parts, strict=True)}
    return Case(query, fields, keys, ordered, shape in ("group", "distinct") or "EXCEPT" in query)
