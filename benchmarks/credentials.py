"""What the credential check changes in real files: `python -m benchmarks.credentials FOLDER...`.

Each text file is judged as a tool's result and as a call's argument. Every finding is printed with the text before
it, but without its value, so that a reader can look it up and say whether it is a secret.
"""

import json
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from callgate.inspection.credentials.in_payloads import find_credentials, find_in_arguments
from callgate.inspection.hits import merge
from callgate.records.payload import parse

LARGEST = 400_000


def texts(folders: Iterable[str]) -> Iterator[tuple[Path, str]]:
    for path in sorted(path for folder in folders for path in Path(folder).rglob("*")):
        if path.is_file() and path.stat().st_size <= LARGEST and b"\0" not in (data := path.read_bytes()):
            yield path, data.decode(errors="replace")


def count(files: Iterable[tuple[Path, str]]) -> Counter[str]:
    totals: Counter[str] = Counter()
    for path, text in files:
        document = parse(json.dumps({"content": text}, ensure_ascii=False).encode())
        spans = merge(find_credentials(document))
        totals["files"] += 1
        totals["changed as a result"] += bool(spans)
        totals["refused as an argument"] += bool(spans and find_in_arguments(document))
        previous = 0
        for start, end in spans:
            print(f"{path}: {document.raw[max(previous, start - 60) : start].decode(errors='ignore')}[masked]")
            previous = end
    return totals


if __name__ == "__main__":
    print(dict(count(texts(sys.argv[1:]))))
