"""Inputs that each check accepts or refuses. They are only ever judged: no call with one is claimed.

The scope `inspection` has those on which all versions so far agree, and the scope `drift` has those that
depend on the version of callgate or of a parser, or on the depth of the stack.
"""

import base64
from hashlib import sha256

from tests.stored.sample import TOKEN, fake

DIALECTS = ("postgres", "mysql", "sqlite", "tsql", "bigquery", "snowflake", "duckdb", "oracle", "spark")
EXEMPT = "ghp_" + fake(36, "FAKE3exempt4")

POLICY = f"""
version: 1
name: inspection
principals: {{bot: [agent]}}
grant_ttl: 1w
runs: {{idle: 1w}}
tools:
  any: {{effect: read, args: {{v: any}}}}
  exempt: {{effect: read, args: {{v?: any, w?: any}}}}
  path: {{effect: read, args: {{v: {{type: path, roots: [/srv/project, 'C:\\data']}}}}}}
  url:
    effect: read
    args: {{v: {{type: url, hosts: [a.example, "*.b.example", "c.example:8443", "localhost:3000"]}}}}
  shell:
    effect: write
    args: {{v: {{type: shell, programs: [ls, cat, echo, grep, git status, env, xargs, find, sh, test]}}}}
  sql: {{effect: read, args: {{v: {{type: sql}}}}}}
  sql_write: {{effect: write, args: {{v: {{type: sql, dialect: postgres, read_only: false}}}}}}
{"".join(f"  {name}: {{effect: read, args: {{v: {{type: sql, dialect: {name}}}}}}}{chr(10)}" for name in DIALECTS)}
rules:
  - allow: ["*"]
exceptions:
  - {{check: credential, digest: "{sha256(EXEMPT.encode()).hexdigest()[:12]}"}}
  - {{check: credential, tool: exempt, kind: npm-token}}
  - {{check: credential, tool: exempt, result: true}}
  - {{check: private-url, tool: exempt, argument: v, host: localhost}}
  - {{check: own-files, tool: exempt, path: .callgate/root.pub}}
"""

HEX, UPPER, RANDOM = "fa4e0fa5e1fa6e2bad", "FAKE0FAKE1TEST2", "Fak3Qz7xK9vW2jFak3Zq8"
TOKENS = [
    *(prefix + fake(40) for prefix in ("github_pat_", "glpat-", "xoxb-0", "sk_test_", "sk-ant-", "sk-proj-", "AIza")),
    *(prefix + fake(40) for prefix in ("ya29.", "npm_", "pypi-Ag", "hf_", "hvs.", "dckr_pat_", "ATATT3", "gsk_")),
    *(prefix + fake(64, HEX) for prefix in ("callgate-secret-", "dop_v1_")),
    *(prefix + fake(32, HEX) for prefix in ("SK", "shpat_", "dapi")),
    "AKIA" + fake(16, UPPER),
    "AGE-SECRET-KEY-1" + fake(58, UPPER),
    f"https://a.example/?x=1&sig={fake(43)}%3D",
    f"SG.{fake(22)}.{fake(43)}",
    f"https://hooks.slack.com/services/TFAKE000/BFAKE000/{fake(24)}",
    f"https://discord.com/api/webhooks/{fake(18, '1234')}/{fake(60)}",
    f"eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiJmYWtlIn0.{fake(43)}",
    "-----BEGIN {0}-----\n{1}\n-----END {0}-----".format("PRIVATE KEY", fake(64)),
]

# By run: the tool, and the values of its one argument. In each list, those that pass come first.
AGREED = {
    "credential": ("any", [
        "${API_KEY}", "YOUR_KEY_HERE", "https://a.example/?page_token=abc", "123e4567-e89b-12d3-a456-426614174000",
        fake(40, HEX), "password = os.environ['PASSWORD']", {"next_page_token": RANDOM}, EXEMPT,
        *TOKENS, {TOKEN: 1}, [[{"deep": TOKEN}]], TOKEN.replace("_", "%5F"), TOKEN.replace("_", "_\u200b"),
        base64.b64encode(TOKEN.encode()).decode(), f"postgres://app:{RANDOM}@db.example/app",
        f"Server=db.example;User Id=app;Password={RANDOM};", f"Authorization: Bearer {RANDOM}",
        f"curl -u app:{RANDOM} https://a.example", f"api_key = '{RANDOM}'", {"client_secret": RANDOM},
    ]),
    "private-url": ("any", [
        "https://a.example/", "it listens on localhost:3000 today", "10.0.0.1", "10.0.0.0/8", "http://jenkins/",
        "http://localhost/", "http://a.localhost/", "http://127.0.0.1/", "http://0x7f.1/", "gopher://2130706433",
        "view-source:http://127.0.0.1", "127.0.0.1:80/a", "http://[::1]/", "http://[::ffff:10.0.0.1]/",
        "http://172.16.0.1/", "http://192.168.0.1/", "http://[fc00::1]/", "http://db.internal/", "http://a.svc/",
        "http://169.254.1.1/", "http://169.254.169.254/", "http://100.64.0.1/", "http://0.0.0.0/", "http://224.0.0.1/",
        "http://10.0.0.1.nip.io/", "http://lvh.me/", "http://a.example\\@127.0.0.1/", {"endpoint": "10.0.0.1"},
    ]),
    "own-files": ("any", [
        "echo .callgate/ >> .gitignore", "node_modules/\n.callgate/\n", "/srv/state-of-the-art", "docs/callgate.md",
        ".callgate/root.key", "a/../.CALLGATE/log.db", "C:\\data\\.callgate\\gate.json", "cat .callgate/admin.json",
        "/srv/state/log.db", "/srv/./policy.yaml", "file:///srv/state/root.key", "%2ecallgate/root.key",
    ]),
    "path": ("path", [
        "a.txt", "/srv/project", "/srv/project/a/../b", "C:\\data\\a.txt", "..", "/srv/project/../other",
        "/srv/project-two/a", "a\\..\\..\\b", "%2e%2e/a", "~/a", "D:\\data\\a", "\\\\host\\share", "a\0b",
    ]),
    "url": ("url", [
        "https://a.example/x?y=1", "http://A.EXAMPLE", "https://x.y.b.example/", "https://c.example:8443/",
        "http://localhost:3000/", "https://b.example/", "https://a.example:8443/", "https://a.example.c.example/",
        "ftp://a.example/", "https://user@a.example/", "https://a.example\\.d.example/", "https://%61.example/",
        "http://localhost:3001/", "a.example", "https://\u0430.example/",
    ]),
    "shell": ("shell", [
        "ls -l", "'l's \"a b\"", "git status --short", "cat a | grep b && echo c; ls", "echo $(ls) 2>&1 >/dev/null",
        "env A=1 ls", "find . -name a | xargs cat", "sh -c 'ls'", "for f in a b; do cat $f; done", "[ -f a ] && ls",
        "cat <<EOF\ntext\nEOF", "f() { ls; }; f", "date", "/bin/ls", "git log", "ls; date", "echo `date`",
        "sh -c date", "env date", "find . -exec date \\;", "find . -delete", "echo a > b", "$PROGRAM", "PATH=. ls",
        "echo $((a + 1))", "echo ${a@P}", "source a", "ls\rdate", "cat <(date)", "echo 'open",
    ]),
    "sql": ("sql", [
        "SELECT 1", "select a, count(*) from t group by a;", "WITH c AS (SELECT 1) SELECT * FROM c -- a note",
        "EXPLAIN SELECT 1", "SELECT 'DROP TABLE t'", "SELECT 1 UNION SELECT 2", "SELECT 1; SELECT 2", "DELETE FROM t",
        "DROP TABLE t", "SELECT * INTO u FROM t", "SELECT * FROM t FOR UPDATE", "SELECT my_function(1)", "SET a = 1",
        "CALL p()", "SELECT 1 # a note", "SELECT $$a$$", "SELECT FROM WHERE", "",
    ]),
    "sql-write": ("sql_write", ["UPDATE t SET a = 1", "DELETE FROM t; DELETE FROM u"]),
    "postgres": ("postgres", [
        "SELECT $$a$$, a::int, b->>'c' FROM t", "SHOW search_path", "SELECT pg_sleep(1)", "SELECT nextval('s')",
        "WITH d AS (DELETE FROM t RETURNING *) SELECT * FROM d", "EXPLAIN ANALYZE DELETE FROM t", "COPY t TO STDOUT",
    ]),
    "mysql": ("mysql", [
        "SELECT `a` FROM t # a note", "SHOW TABLES", "DESCRIBE t", "SELECT /*! 1 */", "SELECT sleep(1)",
        "SELECT a FROM t INTO OUTFILE 'a'",
    ]),
    "sqlite": ("sqlite", ["SELECT date('now')", "PRAGMA user_version = 1", "SELECT load_extension('a')"]),
    "tsql": ("tsql", ["SELECT TOP 1 [a] FROM t", "EXEC p", "SELECT a FROM t WITH (UPDLOCK)"]),
    "bigquery": ("bigquery", ["SELECT a FROM `p.d.t`, UNNEST(b)", "CREATE TABLE u AS SELECT 1"]),
    "snowflake": ("snowflake", ["SELECT a:b FROM t QUALIFY row_number() OVER (ORDER BY a) = 1", "USE DATABASE d"]),
    "duckdb": ("duckdb", ["SELECT * EXCLUDE (a) FROM t", "SELECT * FROM read_csv('a.csv')", "ATTACH 'a.db'"]),
    "oracle": ("oracle", ["SELECT nvl(a, 0) FROM dual", "TRUNCATE TABLE t"]),
}  # fmt: skip

DRIFTED = {
    "passwords": ("any", [
        {"password": "Fakeword2026"}, "DB_PASSWORD=Fakeword2026", "password: 'Fake2026!'",
        "token = base64_token_v2.decode()", f"https://a.example/a?X-Amz-Signature={fake(64, HEX)}&token={RANDOM}",
        f"https://a.example/a?sv=2024-01-01&se=2030-01-01&sp=r&sr=b&sig={fake(43)}%3D", {"offsetToken": RANDOM},
        f"https://a.example/a?X-Amz-Credential=AKIA{fake(16, UPPER)}%2F1&X-Amz-Signature={fake(64, HEX)}",
        "secret = Ed25519PrivateKey", "password=f(a1,b2)&&x9!q",
    ]),
    "emoji": ("any", ["half of one: \ud83d", {"\ude00": 1}]),
    "sql": ("sql", [
        "; SELECT 1", "SELECT nanvl(a, b) FROM t", "SELECT json_wipe(a) FROM t",
        *(f"SELECT {'(' * depth}1{')' * depth}" for depth in (20, 28, 60)),
    ]),
    "oracle": ("oracle", ["SELECT nanvl(a, b) FROM t"]),
    "spark": ("spark", ["SELECT nanvl(a, b) FROM t", "SELECT * FROM csv.`a.csv`"]),
    "postgres": ("postgres", ["SELECT array_wipe(a) FROM t", "SELECT pg_size_pretty(1), num_nulls(a) FROM t"]),
    "duckdb": ("duckdb", ["SELECT * FROM 'a.csv'"]),
    "tsql": ("tsql", ["SELECT a FROM t WITH (INDEX(i))"]),
}  # fmt: skip


def play(sample):
    scope = judge(sample, "inspection", AGREED)
    run = scope.run("exceptions")
    for args in ({"v": "npm_" + fake(36)}, {"v": "http://localhost/"}, {"v": ".callgate/root.pub"}):
        run.ask("exempt", args)
    for args in ({"v": TOKEN}, {"w": "http://localhost/"}, {"v": ".callgate/root.key"}):
        run.ask("exempt", args)
    run.call("exempt", {}, TOKEN)
    run.call("any", {"v": 1}, TOKENS)

    scope = judge(sample, "drift", DRIFTED)
    run = scope.run("results")
    word = "postgres://app:postgres@db.example/app is a postgres database"
    for result in ({"password": "Fakeword2026"}, word, "half of one: \ud83d"):
        run.call("any", {"v": 1}, result)
    run = scope.run("names")
    run.ask(TOKEN, {})
    run.ask("any", {"v": 1}, TOKEN)
    scope.run(TOKEN)
    scope.run("purpose", purpose=TOKEN)
    scope.run("request", about={"request": "half of one: \ud83d"})


def judge(sample, name, inputs):
    scope = sample.scope(name, POLICY, protect=["/srv/policy.yaml", "/srv/state"])
    for id, (tool, values) in inputs.items():
        run = scope.run(id)
        for value in values:
            run.ask(tool, {"v": value})
    return scope
