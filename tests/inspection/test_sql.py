# ruff: noqa: SIM905
import json
import os
import subprocess
import sys
import traceback
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from callgate.inspection.sql.functions import COMMON_DIALECTS, functions_of
from callgate.inspection.sql.nesting import MAX_NESTING
from callgate.inspection.sql.statements import check_sql
from callgate.records.messages import Message
from tests.support.programs import installed

READS = r"""
SELECT 1;
select * from t where a = 'x; DROP TABLE t' -- delete later
/* report */ WITH c AS (SELECT a FROM t) SELECT count(*), max(a) FROM c GROUP BY 1 ORDER BY 2 DESC LIMIT 5; -- done
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 5) SELECT * FROM n
(SELECT a FROM t) UNION (SELECT a FROM u)
SELECT "update", t.delete_at, replace(a, 'it''s', ''), coalesce(b, 0), now(), lower(c) FROM t JOIN u USING (id)
SELECT row_number() OVER (PARTITION BY a ORDER BY b), CASE WHEN a IN (1, 2) THEN 'x' END, CAST(a AS TEXT) FROM t
SELECT strftime('%Y', d), date_trunc('month', d), '' FROM t WHERE EXISTS (SELECT 1 FROM u) AND a LIKE '%#%'
EXPLAIN SELECT * FROM t
EXPLAIN ANALYZE SELECT * FROM t
EXPLAIN (ANALYZE, FORMAT JSON) SELECT 1
EXPLAIN QUERY PLAN SELECT 1
DESCRIBE t
SHOW TABLES
"""
OTHERS = r"""
DELETE FROM t
/* SELECT */ uPdAtE t SET a = 1
REPLACE INTO t VALUES (1)
SELECT 1; SELECT 2
SELECT 1; DROP TABLE t
SELECT 1 DELETE FROM t
WITH d AS (DELETE FROM t RETURNING *) SELECT * FROM d
WITH c AS (SELECT 1) INSERT INTO t SELECT * FROM c
SELECT * INTO u FROM t
SELECT a FROM t INTO OUTFILE 'x'
SELECT * FROM t FOR UPDATE
SELECT * FROM (SELECT * FROM t FOR SHARE) s
EXPLAIN ANALYZE DELETE FROM t
EXPLAIN (ANALYZE) SELECT pg_sleep(9)
PRAGMA writable_schema = 1
SET ROLE admin
CALL p()
COPY t TO 'x'
VACUUM
BEGIN
ATTACH 'x' AS y
DO 'x'
SHOW TABLES; DROP TABLE t
SELECT 1 /*! , sleep(9) */
SELECT 1 /*M! , sleep(9) */
SELECT 1 /* /* */ , sleep(9) -- */
SELECT 1 {# , sleep(9) #}
SELECT nextval('s')
SELECT pg_catalog.set_config('a', 'b', false)
SELECT "pg_terminate_backend"(1)
SELECT * FROM dblink('a', 'b')
SELECT load_extension('x')
SELECT load_file('x')
SELECT query_to_xml('a', true, true, '')
SELECT close_account(1)
SELECT app.lower(1)
SELECT * FROM app.lower(1)
SELECT @a := 1
SELECT 'a
SELECT FROM WHERE
hello
-- nothing
"""
DIALECTS = [None, "postgres", "mysql", "sqlite"]


@pytest.mark.parametrize("sql", READS.strip().split("\n"))
def test_reads_pass(sql):
    assert [check_sql(sql, dialect, True) for dialect in DIALECTS] == [None] * 4


@pytest.mark.parametrize("sql", OTHERS.strip().split("\n"))
def test_anything_else_is_refused_to_a_read_tool(sql, caplog):
    assert [dialect for dialect in [*DIALECTS, "tsql"] if not check_sql(sql, dialect, True)] == []
    assert caplog.records == []


@pytest.mark.parametrize(
    ("dialect", "sql"),
    [
        ("mysql", r"SELECT 'a\'; DROP TABLE t; -- '"),
        ("mysql", "SELECT 1 # ; DROP TABLE t"),
        ("postgres", "SELECT $$; DROP TABLE t; $$"),
        ("postgres", "SELECT 1 --1; DROP TABLE t"),
        ("postgres", "SELECT --1, sleep\n(9)"),
        ("tsql", "SELECT [a'] FROM t --'; DROP TABLE t]"),
        ("sqlite", "SELECT `a; DROP TABLE t`"),
    ],
)
def test_text_that_dialects_cut_differently_needs_a_dialect(dialect, sql):
    assert check_sql(sql, dialect, True) is None
    assert "dialect" in str(check_sql(sql, None, True))


@pytest.mark.parametrize(
    "sql",
    [
        "\ufeff-- it's a note\r\nSELECT a::int, b->>'c' FROM t WHERE d = $1",
        "--top users\nSELECT `a b` FROM t WHERE c = ?",
        "SELECT TOP 5 [a b] FROM t",
        "SELECT a FROM t WHERE b = :name AND c IN (" + "1, " * 5000 + "1)",
    ],
    ids=lambda sql: sql[:20],
)
def test_common_dialects_pass_without_being_named(sql):
    assert check_sql(sql, None, True) is None


def test_sql_server_needs_no_semicolon_between_statements():
    assert check_sql("SELECT 1 SHUTDOWN", "tsql", True)
    assert check_sql("SELECT 1 SHUTDOWN", None, True)
    assert check_sql("SELECT 0xSHUTDOWN", "tsql", True)


def test_an_unknown_dialect_is_named():
    assert "'postgresql'" in str(check_sql("SELECT 1", "postgresql", True))


def test_a_write_tool_takes_one_statement():
    assert check_sql("UPDATE t SET a = 1 WHERE b = 2;", None, False) is None
    assert check_sql("INSERT INTO t (a) VALUES ('x')", "postgres", False) is None
    assert check_sql("UPDATE t SET a = 1; DROP TABLE t", None, False)
    assert check_sql("not sql at all", None, False)


@pytest.mark.parametrize(
    "value",
    [
        None,
        "",
        "SELECT " + "(" * 999,
        "SELECT " + "NOT " * 9000 + "1",
        "SELECT " + "struct(" * 27 + "1 1 1",
        "SELECT f(" + "UNION ARRAY " * 100,
        "SELECT 1" + " " * 70_000,
        "SELECT 1 -- a\r, sleep(9)",
    ],
    ids=lambda value: repr(value)[:14],
)
def test_odd_values_are_refused(value):
    assert check_sql(value, "postgres", True)


PIECES = r"""SELECT 1 a FROM ( ) , ' " ` -- /* */ # $$ \ [ ] WITH AS EXPLAIN SHOW ;""".split()


@settings(derandomize=True, max_examples=400, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=8).map(" ".join), st.sampled_from(DIALECTS))
def test_nothing_raises_and_no_prefix_hides_a_second_statement(text, dialect):
    assert isinstance(check_sql(text, dialect, True), Message | None)
    assert check_sql(f"SELECT {text}\n; DROP TABLE t", dialect, True)


def statements():
    """Each statement of the file, with a dialect and whether it is a read."""
    for line in Path(__file__).with_name("sql_statements.txt").read_text().splitlines():
        if line.startswith("["):
            answer, *dialects = line.strip("[]").split()
        elif line and not line.startswith("#"):
            yield from ((line, None if name == "none" else name, answer == "read") for name in dialects)


def test_each_dialect_takes_its_own_reads_and_nothing_with_an_effect(caplog):
    answers = [(sql, dialect, is_read, check_sql(sql, dialect, True)) for sql, dialect, is_read in statements()]
    assert [answer for answer in answers if answer[2] != (answer[3] is None)] == []
    assert caplog.records == []


def test_no_dialect_lists_a_function_with_effects_as_pure():
    for dialect in (*COMMON_DIALECTS, "duckdb", "clickhouse", "bigquery", "snowflake", "oracle", "redshift", "spark"):
        functions = functions_of(dialect)
        assert functions.pure & functions.effects == ({"glob"} if dialect == "sqlite" else set())


NESTINGS = [
    "({})",
    "abs({})",
    "(SELECT {})",
    "(SELECT a FROM t WHERE b = 1 AND c > 2 + -{})",
    "(SELECT 1 UNION ALL SELECT a FROM t JOIN u ON a = {})",
    "(WITH c AS (SELECT 1) SELECT a FROM t GROUP BY a ORDER BY {})",
    "CASE WHEN a THEN 1 ELSE {} END",
    "CAST({} AS int)",
    "date({})",
    "coalesce(a, {})",
    "sum(a) OVER (ORDER BY {})",
    "a IN (1, {})",
    "NOT {}",
]


def nested(form, levels):
    text = "1"
    for _ in range(levels):
        text = form.format(text)
    return f"SELECT {text}"


def with_frames_left(frames, function):
    def descend(levels):
        return descend(levels - 1) if levels else function()

    used = len(traceback.extract_stack())
    return descend(sys.getrecursionlimit() - used - frames)


@pytest.mark.parametrize("form", NESTINGS)
def test_nesting_is_bounded_by_a_count_however_deep_the_callers_stack_is(form):
    levels = next(n for n in range(MAX_NESTING, 0, -1) if "deeper" not in str(check_sql(nested(form, n), None, True)))
    assert levels >= (9 if form.startswith("date") else 22)

    def answers():
        return [check_sql(nested(form, n), name, True) for n in (levels, MAX_NESTING + 1) for name in COMMON_DIALECTS]

    expected = [None] * 4 + [f"the SQL is nested deeper than {MAX_NESTING} levels; simplify it"] * 4
    found = [answers(), with_frames_left(300, answers), with_frames_left(40, answers)]
    assert [[answer and str(answer) for answer in each] for each in found] == [expected] * 3


def test_a_long_statement_is_not_a_deep_one():
    parts = ["a IS NOT NULL OR " * 300 + "b", "-1 + " * 300 + "1", "CASE WHEN a THEN 1 END + " * 300 + "1"]
    joins = " LEFT JOIN u ON a IS DISTINCT FROM b" * 200 + " CROSS JOIN v" * 40
    assert check_sql(f"SELECT {', '.join(parts)} FROM t{joins}" + " UNION ALL SELECT 1" * 300, None, True) is None


COMPILED = """
import json, sys, sqlglot.parser
from callgate.inspection.sql.statements import check_sql
assert not sqlglot.parser.__file__.endswith(".py")
print(json.dumps([str(check_sql(sql, dialect, True)) for sql, dialect in json.load(sys.stdin)]))
"""


def test_the_compiled_parser_gives_the_same_answers():
    cases = [(sql, dialect) for sql, dialect, _ in statements()]
    cases += [(nested(form, levels), None) for form in NESTINGS for levels in (9, 500)]
    cases += [("SELECT " + piece * 3000 + "1", "postgres") for piece in ("- ", "NOT ", "ARRAY<", "CASE ")]
    cases += [("SELECT a FROM t" + " JOIN t" * 200, "mysql")]
    environment = os.environ | {"PYTHONPATH": str(installed("sqlglotc"))}
    child = subprocess.run(
        [sys.executable, "-c", COMPILED], input=json.dumps(cases), env=environment, capture_output=True, text=True
    )
    assert child.stderr == ""
    assert json.loads(child.stdout) == [str(check_sql(sql, dialect, True)) for sql, dialect in cases]
