"""Pages of the index, newest first, whose cost does not grow with what is stored."""

from typing import Annotated, Any, TypeVar

from fastapi import Query
from msgspec import Struct

from callgate.audit.index import TABLES, Index

R = TypeVar("R", bound=Struct)

Cursor = Annotated[str, Query(pattern=r"^([0-9]{1,18}-[0-9]{1,18})?$", description="The `next` of the page before.")]
Limit = Annotated[int, Query(ge=1, le=200)]

# One filter has an index, and the others are tried on its rows. After this many the page ends, short.
EXAMINED = 20_000


def page(
    index: Index, row: type[R], time: str, lead: dict[str, Any], others: dict[str, Any], cursor: str, limit: int
) -> tuple[list[R], str | None]:
    """Return one page of rows and the cursor of the next.

    `lead` filters on the column, if any, that is indexed together with `time`, and `others` on the rest. Column names
    go into the SQL, so they must never come from a request.
    """
    top = [int(part) for part in cursor.split("-")] if cursor else [2**62, 0]
    source = f"FROM {TABLES[row]} WHERE ({time}, rowid) < (?, ?)" + "".join(f" AND {name} = ?" for name in lead)
    order, values = f"ORDER BY {time} DESC, rowid DESC", [*top, *lead.values()]
    last = index.query(f"SELECT {time}, rowid {source} {order} LIMIT 1 OFFSET ?", *values, EXAMINED) if others else []
    floor = last[0] if last else (0, 0)
    filters = "".join(f" AND +{name} = ?" for name in others)
    query = f"SELECT {time}, rowid, * {source} AND ({time}, rowid) >= (?, ?){filters} {order} LIMIT ?"
    rows = index.query(query, *values, *floor, *others.values(), limit + 1)
    end = rows[limit - 1] if len(rows) > limit else floor if last else None
    return [row(*each[2:]) for each in rows[:limit]], f"{end[0]}-{end[1]}" if end else None
