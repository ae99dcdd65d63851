"""CPU time of each built-in check on the largest input that it takes, and on a tenth of that."""

import json
from base64 import b64encode
from collections.abc import Callable
from functools import partial
from random import Random
from time import process_time

from benchmarks.harness import against, figure, main
from callgate.inspection.default_checks import screen
from callgate.inspection.paths.roots import LONGEST_PATH, check_path
from callgate.inspection.shell.scripts import LONGEST_COMMAND, check_shell
from callgate.inspection.sql.statements import LONGEST_SQL, check_sql
from callgate.inspection.urls.listed_hosts import check_url
from callgate.records.payload import MAX_PAYLOAD, Document, parse

PROTECT = ["/var/lib/gate"]
LARGEST = MAX_PAYLOAD - 1024
TOKEN = "ghp" + "_" + "a1B2c3" * 6
Make = Callable[[int], object]


def repeated(unit: str, head: str = "", tail: str = "") -> Make:
    width = len(json.dumps(unit, ensure_ascii=False).encode()) - 2
    return lambda size: head + unit * ((size - len(head + tail)) // width) + tail


def document(value: object) -> Document:
    return parse(json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode())


PAYLOADS: dict[str, Make] = {
    "prose": repeated("The parcel arrived late, and the customer wants a refund. "),
    "source code": repeated("def login(user, password):\n    token = session.get_token(user)\n    return f'%20d'\n"),
    "base64 image": lambda size: b64encode(Random(0).randbytes(size * 3 // 4)).decode(),
    "many records": lambda size: [{"id": f"{n:07}", "url": "https://example.com/a"} for n in range(size // 48)],
    "one token at the end": repeated("Some ordinary words.\n", tail=TOKEN),
    "distinct tokens": lambda size: " ".join(f"{TOKEN[:-7]}{n:07}" for n in range(size // 41)),
    "token prefixes": repeated("eyJaaaaaaaaa-sk-AKIA", tail=" eyJaaaaaaaaa.bbbbbbbbb."),
    "key headers": repeated("-----BEGIN PRIVATE" + " KEY-----"),
    "assignments": repeated("password="),
    "percent escapes": repeated("%41", tail=" " + TOKEN),
    "URL with many @": repeated("a:b@", "http://"),
    "nested schemes": repeated("jar:", tail="http://localhost"),
    "international host": repeated("é", "http://"),
    "private URLs": lambda size: [f"http://{167772160 + n}/" for n in range(size // 20)],
    "path that climbs": repeated(".callgate/../"),
    "command words": repeated("a 'b' ", "cat ", ".callgate/a"),
}
shell = partial(check_shell, programs=["echo", "ls"])
sql = partial(check_sql, dialect=None, read_only=True)
TYPED: dict[str, tuple[Callable[[object], object], int, Make]] = {
    "url: long path": (partial(check_url, hosts=["example.com"]), LARGEST, repeated("a/", "https://example.com/")),
    "url: long host": (partial(check_url, hosts=["example.com"]), LARGEST, repeated("é.", "https://")),
    "path: climbing": (partial(check_path, roots=["/srv"]), LONGEST_PATH, repeated("a/../")),
    "shell: commands": (shell, LONGEST_COMMAND, repeated("echo $(ls) && ls\n")),
    "shell: unfinished pipeline": (shell, LONGEST_COMMAND, lambda size: "ls|" * (size // 64)),
    "shell: open brackets": (shell, LONGEST_COMMAND, repeated("$((a[${")),
    "shell: stray tokens": (shell, LONGEST_COMMAND, repeated(") a=( }")),
    "shell: heredoc": (shell, LONGEST_COMMAND, repeated("$a " * 1000 + "\n", "ls <<E\n", "E")),
    "sql: long list": (sql, LONGEST_SQL, repeated("1, ", "SELECT a FROM t WHERE b IN (", "1)")),
    "sql: joins": (sql, LONGEST_SQL, repeated(" JOIN t", "SELECT a FROM t")),
    "sql: nesting": (sql, LONGEST_SQL, repeated("ARRAY[" * 20 + "1" + "]" * 20 + ",", "SELECT ", "1")),
}


def seconds(check: Callable[..., object], value: object) -> float:
    start = process_time()
    check(value)
    return process_time() - start


def growth(name: str, check: Callable[..., object], make: Make, size: int) -> dict:
    check(make(size // 100))  # compiles patterns and imports parsers
    small, large = (seconds(check, make(each)) * 1e3 for each in (size // 10, size))
    row = against(f"{name}, {size / 1024:,.0f} KiB", large, "ms", "a tenth of it", small, within=20)
    return row if large > 5 else figure(row["what"], large, "ms")


def measure(quick: bool) -> list[dict]:
    largest, defaults = LARGEST // (10 if quick else 1), partial(screen, protect=PROTECT)
    rows = [
        growth(f"default checks: {name}", defaults, lambda size, make=make: document(make(size)), largest)
        for name, make in PAYLOADS.items()
    ]
    rows += [growth(name, check, make, min(limit, largest)) for name, (check, limit, make) in TYPED.items()]
    slowest = max(seconds(check, make(LARGEST)) for check, limit, make in TYPED.values() if limit < LARGEST)
    return [*rows, figure("refusing 8 MiB as a path, command or statement, at worst", slowest * 1e3, "ms")]


if __name__ == "__main__":
    main(measure)
