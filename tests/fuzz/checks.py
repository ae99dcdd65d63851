"""Targets for the built-in checks. They judge text, never use it, and raise nothing."""

import json

from callgate.inspection import hits
from callgate.inspection.credentials.in_payloads import find_credentials
from callgate.inspection.default_checks import screen
from callgate.inspection.paths.roots import check_path
from callgate.inspection.shell.scripts import check_shell
from callgate.inspection.sql.statements import check_sql
from callgate.inspection.urls.listed_hosts import check_url
from callgate.records.payload import BadPayload, mask, parse
from tests.fuzz.target import target, text


def _screen(value):
    screen(parse(json.dumps({"url": value, "command": value, "path": [value]}).encode()), ["/srv/state"])


@target(["https://u:p@docs.example.com:443/a/../b?c=%2f#d", "http://[::ffff:10.0.0.1]:80/", "see http://0xa.1/ now"])
def urls(data):
    check_url(text(data), ["docs.example.com", "*.a.example", "localhost:3000"])
    _screen(text(data))


@target(["/srv/project/a/../b.txt", "C:\\srv\\project\\%2e%2e\\a", "file:///srv/state/.callgate/{a,b}*"])
def paths(data):
    check_path(text(data), ["/srv/project", "C:\\srv\\project", "notes"])
    _screen(text(data))


_COMMANDS = (
    "A=1 make -j4 'a b' \"$HOME\" && echo $(git log -1) $'\\x41' | env xargs -n1 echo > out; # done",
    "for f in *.c; do if [ -f $f ]; then bash -c 'echo ${f%.c}'; fi; done\necho <<EOF\n`make`\nEOF",
    "find . -name x -exec echo {} \\; ; timeout 5 git -c a=b status",
)


@target(_COMMANDS)
def shell(data):
    programs = ["make", "echo", "git", "env", "xargs", "bash", "find", "timeout"]
    check_shell(text(data), programs)
    check_shell(text(data).split(" "), programs)
    _screen(text(data))


_QUERIES = (
    "WITH a AS (SELECT x, count(*) FROM t WHERE y LIKE 'b%' GROUP BY 1) SELECT CAST(x AS int) FROM a /* c */ LIMIT 5",
    "SELECT \"a\", $$b$$, E'\\n', j->>'k', INTERVAL '1' DAY FROM t JOIN u USING (id) FOR UPDATE; -- d",
    "EXPLAIN UPDATE t SET a = CASE WHEN b THEN 1.5e3 END RETURNING *",
)


@target(_QUERIES)
def sql(data):
    for dialect in (None, "postgres", "mysql", "sqlite", "tsql"):
        check_sql(text(data), dialect, read_only=True)


_SECRETS = (
    {"key": "-----BEGIN " + "PRIVATE KEY-----\n" + "MIIEvQIBADANBgkqhkiG9w0B" * 4, "note": "é\\"},
    {"text": "use ghp" + "_" + "a1B2c3D4e5F6" * 3 + " or AKIA" + "Q3ZR7T5WLM2XK4JP", "password": "x7!Kq9" + "zR2vLp"},
    ["postgres://app:" + "s3cr3tPa55w0rd@db.example/x", "Authorization: Basic " + "dXNlcjpodW50ZXIyaHVudGVyMg=="],
)


@target([json.dumps(each) for each in _SECRETS])
def credentials(data):
    try:
        document = parse(data)
    except BadPayload:
        document = parse(json.dumps({"text": text(data)}).encode())
    json.loads(mask(document.raw, hits.merge(find_credentials(document))))
