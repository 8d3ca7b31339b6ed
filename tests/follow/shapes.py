"""Queries of many shapes over the shop, each with the mapping that it must get."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Shape:
    """`direct`, `reverse` and `whole` name tables. One that is read twice may be in two of them."""

    sql: str
    direct: str = ""
    reverse: str = ""
    whole: str = ""
    key: dict = field(default_factory=lambda: {"id": "int"})
    many: bool = True
    only: str = ""  # the one dialect that has it

    @property
    def kinds(self):
        kinds = {"direct": self.direct, "reverse": self.reverse, "whole": self.whole}
        return {(table, kind) for kind, tables in kinds.items() for table in tables.split()}


PG, LITE = "postgresql", "sqlite"
BY_LANGUAGE = {"id": "int", "lang": "str"}

SHAPES = {
    "row": Shape("SELECT id, name, price FROM products WHERE id IN :keys", "products", many=False),
    "star": Shape("SELECT * FROM brands WHERE id = :id", "brands", many=False),
    "foreign_key": Shape(
        "SELECT p.id, p.name, b.name AS brand FROM products p JOIN brands b ON b.id = p.brand_id "
        "WHERE p.id IN :keys AND p.price > 1 AND b.name <> 'c'",
        "products",
        "brands",
        many=False,
    ),
    "text_code": Shape(
        "SELECT p.id, c.name FROM products p, brands b, countries c "
        "WHERE b.id = p.brand_id AND c.code = b.country AND p.id IN :keys",
        "products",
        "brands countries",
    ),
    "outer_joins": Shape(
        "SELECT p.id, b.name, s.n FROM products p LEFT JOIN brands b ON b.id = p.brand_id "
        "LEFT JOIN stock s ON s.product_id = p.id AND s.region = 'eu' WHERE p.id IN :keys",
        "products stock",
        "brands",
    ),
    "key_in_left_join": Shape(
        "SELECT b.name, p.price FROM brands b LEFT JOIN products p ON p.brand_id = b.id AND p.id = :id",
        "products",
        whole="brands",
    ),
    "kept_side_in_on": Shape(
        "SELECT b.name, p.price FROM brands b LEFT JOIN products p ON p.brand_id = b.id AND b.id = :id",
        whole="brands products",
    ),
    "right_join": Shape(
        "SELECT p.id, b.name FROM brands b RIGHT JOIN products p ON b.id = p.brand_id WHERE p.id IN :keys",
        "products",
        "brands",
    ),
    "full_join": Shape(
        "SELECT p.name, b.name AS brand FROM brands b FULL JOIN products p ON b.id = p.brand_id "
        "WHERE p.id = :id",
        "products",
        whole="brands",
    ),
    "nested_joins": Shape(
        "SELECT p.id, t.name FROM products p LEFT JOIN (product_tags pt JOIN tags t ON t.id = pt.tag_id) "
        "ON pt.product_id = p.id WHERE p.id IN :keys",
        "products product_tags",
        "tags",
    ),
    "using": Shape(
        "SELECT product_id AS id, n, title FROM stock LEFT JOIN translations USING (product_id) "
        "WHERE product_id IN :keys",
        "stock translations",
    ),
    "natural": Shape(
        "SELECT * FROM stock NATURAL JOIN product_tags WHERE tag_id = :id", "product_tags", "stock"
    ),
    "many_to_many": Shape(
        "SELECT pt.tag_id AS id, p.name, b.name AS brand FROM product_tags pt "
        "JOIN products p ON p.id = pt.product_id JOIN brands b ON b.id = p.brand_id WHERE pt.tag_id IN :keys",
        "product_tags",
        "products brands",
    ),
    "aggregate": Shape(
        "SELECT product_id AS id, count(*) AS n, sum(stars) AS stars FROM reviews "
        "WHERE product_id IN :keys GROUP BY product_id",
        "reviews",
        many=False,
    ),
    "aggregate_of_join": Shape(
        "SELECT p.brand_id AS id, max(r.stars) AS best FROM products p JOIN reviews r ON r.product_id = p.id "
        "WHERE p.brand_id IN :keys GROUP BY 1 HAVING count(*) > 1",
        "products",
        "reviews",
    ),
    "grouped_subquery": Shape(
        "SELECT p.id, s.total FROM products p LEFT JOIN (SELECT product_id, sum(n) AS total FROM stock "
        "GROUP BY product_id) s ON s.product_id = p.id WHERE p.id IN :keys",
        "products stock",
    ),
    "correlated": Shape(
        "SELECT id, (SELECT count(*) FROM reviews WHERE product_id = p.id) AS n, "
        "(SELECT name FROM brands WHERE id = brand_id) AS brand FROM products p WHERE id IN :keys",
        "products reviews",
        "brands",
    ),
    "uncorrelated": Shape(
        "SELECT id, price - (SELECT min(price) FROM products) AS above FROM products WHERE id IN :keys",
        "products",
        whole="products",
    ),
    "self_join": Shape(
        "SELECT p.id, o.name FROM products p JOIN products o ON o.category_id = p.category_id "
        "AND o.id <> p.id WHERE p.id IN :keys",
        "products",
        "products",
    ),
    "grandparent": Shape(
        "SELECT a.id, c.name FROM categories a JOIN categories b ON b.id = a.parent_id "
        "JOIN categories c ON c.id = b.parent_id WHERE a.id IN :keys",
        "categories",
        "categories",
    ),
    "exists": Shape(
        "SELECT name FROM products p WHERE EXISTS "
        "(SELECT * FROM product_tags pt WHERE pt.product_id = p.id AND pt.tag_id = :id)",
        "product_tags",
        "products",
    ),
    "exists_of_aggregate": Shape(
        "SELECT name FROM tags t WHERE EXISTS "
        "(SELECT count(*) FROM product_tags pt WHERE pt.tag_id = t.id AND pt.product_id = :id)",
        "product_tags",
        whole="tags",
    ),
    "not_exists": Shape(
        "SELECT category_id AS id, name FROM products p WHERE category_id IN :keys AND NOT EXISTS "
        "(SELECT 1 FROM stock s WHERE s.product_id = p.id AND s.n > 2)",
        "products",
        "stock",
    ),
    "key_in_not_exists": Shape(
        "SELECT name FROM tags t WHERE NOT EXISTS "
        "(SELECT 1 FROM product_tags pt WHERE pt.tag_id = t.id AND pt.product_id = :id)",
        "product_tags",
        whole="tags",
    ),
    "in_subquery": Shape(
        "SELECT name FROM users WHERE id IN (SELECT user_id FROM reviews WHERE product_id = :id)",
        "reviews",
        "users",
    ),
    "in_filter": Shape(
        "SELECT id FROM products WHERE id IN :keys AND id IN (SELECT product_id FROM stock WHERE n > 1)",
        "products stock",
    ),
    "not_in": Shape(
        "SELECT id FROM tags WHERE id IN :keys AND id NOT IN (SELECT parent_id FROM categories WHERE id < 3)",
        "tags",
        whole="categories",
    ),
    "equals_subquery": Shape(
        "SELECT name FROM brands WHERE id = (SELECT brand_id FROM products WHERE id = :id)",
        "products",
        "brands",
    ),
    "cte_read_twice": Shape(
        "WITH c AS (SELECT id, parent_id, name FROM categories) "
        "SELECT a.id, b.name FROM c a JOIN c b ON b.id = a.parent_id WHERE a.id IN :keys",
        "categories",
        "categories",
    ),
    "cte_named_as_table": Shape(
        "WITH brands (id, name) AS (SELECT id, email FROM users) "
        "SELECT p.id, b.name FROM products p JOIN brands b ON b.id = p.brand_id WHERE p.id IN :keys",
        "products",
        "users",
    ),
    "recursive": Shape(
        "WITH RECURSIVE up (id, parent_id) AS (SELECT id, parent_id FROM categories WHERE id = :id "
        "UNION SELECT c.id, c.parent_id FROM categories c JOIN up ON c.id = up.parent_id) SELECT id FROM up",
        "categories",
        whole="categories",
    ),
    "key_outside_recursion": Shape(
        "WITH RECURSIVE tree AS (SELECT id, name FROM categories WHERE parent_id IS NULL UNION "
        "SELECT c.id, t.name FROM categories c JOIN tree t ON c.parent_id = t.id) "
        "SELECT * FROM tree WHERE id IN :keys",
        whole="categories",
    ),
    "union": Shape(
        "SELECT * FROM (SELECT product_id AS id, stars FROM reviews UNION ALL "
        "SELECT product_id, n FROM stock) u WHERE id IN :keys",
        "reviews stock",
    ),
    "except": Shape(
        "SELECT product_id FROM product_tags WHERE tag_id = :id EXCEPT SELECT product_id FROM stock",
        "product_tags",
        whole="stock",
    ),
    "top_of_each": Shape(
        "SELECT category_id AS id, name, rn FROM (SELECT *, row_number() OVER "
        "(PARTITION BY category_id ORDER BY price, id) AS rn FROM products) r "
        "WHERE category_id IN :keys AND rn <= 2 ORDER BY rn",
        "products",
    ),
    "top_of_one": Shape(
        "SELECT r.stars, u.name FROM reviews r LEFT JOIN users u ON u.id = r.user_id "
        "WHERE r.product_id = :id ORDER BY r.stars DESC, r.id LIMIT 2",
        "reviews",
        "users",
    ),
    "rank_among_all": Shape(
        "SELECT * FROM (SELECT id, rank() OVER (ORDER BY price) AS place FROM products) r WHERE id IN :keys",
        whole="products",
    ),
    "limit_in_subquery": Shape(
        "SELECT * FROM (SELECT id, name FROM products ORDER BY price, id LIMIT 3) t WHERE id IN :keys",
        whole="products",
    ),
    "or": Shape("SELECT id FROM products WHERE brand_id = :id OR category_id = :id", whole="products"),
    "expression": Shape("SELECT name FROM products WHERE id + 1 = :id", whole="products"),
    "view": Shape(
        "SELECT number AS id, maker, land FROM cards WHERE number IN :keys", "products", "brands countries"
    ),
    "grouped_view": Shape("SELECT product_id AS id, stars FROM ratings WHERE product_id IN :keys", "reviews"),
    "no_key": Shape("SELECT name FROM products ORDER BY price DESC, id LIMIT 3", key={}, whole="products"),
    "composite": Shape(
        "SELECT t.product_id AS id, t.lang, t.title, p.price FROM translations t "
        "JOIN products p ON p.id = t.product_id WHERE (t.product_id, t.lang) IN :keys",
        "translations",
        "products",
        key=BY_LANGUAGE,
    ),
    "part_of_key": Shape(
        "SELECT p.name, t.title FROM products p LEFT JOIN translations t "
        "ON t.product_id = p.id AND t.lang = :lang WHERE p.id = :id",
        "translations",
        whole="products",
        key=BY_LANGUAGE,
    ),
    "key_in_two_tables": Shape(
        "SELECT t.title FROM products p JOIN translations t ON t.product_id = p.id "
        "WHERE p.category_id = :id AND t.lang = :lang",
        whole="products translations",
        key=BY_LANGUAGE,
    ),
    "two_column_join": Shape(
        "SELECT r.id, s.n FROM reviews r JOIN stock s ON s.product_id = r.product_id AND s.region = r.region "
        "WHERE r.id IN :keys",
        "reviews",
        "stock",
    ),
    "text_key": Shape(
        "SELECT b.country AS code, p.name FROM brands b JOIN products p ON p.brand_id = b.id "
        "WHERE b.country IN :keys",
        "brands",
        "products",
        key={"code": "str"},
    ),
    "text_key_of_numbers": Shape(
        "SELECT name FROM tags WHERE id = :number", whole="tags", key={"number": "str"}
    ),
    "caseless_key": Shape("SELECT name FROM users WHERE email = :email", whole="users", key={"email": "str"}),
    "caseless_join": Shape(
        "SELECT b.id, u.name FROM brands b JOIN users u ON u.email = b.contact WHERE b.id IN :keys",
        "brands",
        "users",
    ),
    "uuid_key": Shape(
        "SELECT p.uid, b.name FROM products p JOIN brands b ON b.id = p.brand_id WHERE p.uid IN :keys",
        "products",
        "brands",
        key={"uid": "uuid"},
    ),
    "date_and_bool_key": Shape(
        "SELECT p.id, b.name FROM products p JOIN brands b ON b.id = p.brand_id "
        "WHERE p.launched = :day AND p.active = :active",
        "products",
        "brands",
        key={"day": "date", "active": "bool"},
    ),
    "json_agg": Shape(
        "SELECT p.id, json_agg(json_build_object('by', u.name, 'stars', r.stars) ORDER BY r.id) AS reviews "
        "FROM products p JOIN reviews r ON r.product_id = p.id JOIN users u ON u.id = r.user_id "
        "WHERE p.id = ANY(:keys) GROUP BY p.id",
        "products reviews",
        "users",
        only=PG,
    ),
    "whole_row": Shape(
        "SELECT p.id, to_jsonb(b) AS brand FROM products p JOIN brands b ON b.id = p.brand_id "
        "WHERE p.id = ANY(CAST(:keys AS bigint[]))",
        "products",
        "brands",
        only=PG,
    ),
    "lateral": Shape(
        "SELECT c.id, top.name, b.name AS brand FROM categories c LEFT JOIN LATERAL (SELECT name, brand_id "
        "FROM products WHERE category_id = c.id ORDER BY price, id LIMIT 1) top ON true "
        "LEFT JOIN brands b ON b.id = top.brand_id WHERE c.id IN :keys",
        "categories products",
        "brands",
        only=PG,
    ),
    "distinct_on": Shape(
        "SELECT * FROM (SELECT DISTINCT ON (product_id) product_id AS id, stars FROM reviews "
        "ORDER BY product_id, reviews.id DESC) r WHERE id IN :keys",
        "reviews",
        only=PG,
    ),
    "distinct_on_another": Shape(
        "SELECT * FROM (SELECT DISTINCT ON (user_id) product_id AS id, stars FROM reviews "
        "ORDER BY user_id, reviews.id) r WHERE id IN :keys",
        whole="reviews",
        only=PG,
    ),
    "unnested_keys": Shape(
        "SELECT k.id, s.n FROM unnest(CAST(:keys AS int[])) k (id) LEFT JOIN stock s ON s.product_id = k.id",
        "stock",
        only=PG,
    ),
    "bare_column": Shape(
        "SELECT * FROM (SELECT id, max(price * 100 + id) AS top FROM products GROUP BY brand_id) t "
        "WHERE id IN :keys",
        whole="products",
        only=LITE,
    ),
    "alias_in_where": Shape(
        "SELECT brand_id AS maker, name FROM products WHERE maker = :id", "products", only=LITE
    ),
    "json_each": Shape(
        "SELECT j.value FROM products p, json_each(json_array(p.name, p.price)) j WHERE p.id = :id",
        "products",
        only=LITE,
    ),
}


def shapes_for(dialect):
    return {name: shape for name, shape in SHAPES.items() if shape.only in ("", dialect)}
