"""usage: shrink.py FOLDER TRACE...

Writes a seed for each trace, with one event of each kind, since small inputs run far faster.
"""

import contextlib
import gzip
import json
import sqlite3
import sys
from pathlib import Path

MOST_BYTES = 64 << 10
CSV_LINES = 10
TABLE_ROWS = 6


def kind_of(item: object) -> str:
    return str((sorted(item), item.get("ph"), item.get("cat"))) if isinstance(item, dict) else ""


def thinned(value: object) -> object:
    if isinstance(value, dict):
        return {key: thinned(inner) for key, inner in value.items()}
    if isinstance(value, list) and len(value) > 3:
        return [thinned(item) for item in {kind_of(item): item for item in value}.values()]
    return [thinned(item) for item in value] if isinstance(value, list) else value


def thin_database(path: Path) -> None:
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as database:
        for (table,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            if table.startswith("ENUM"):
                database.execute(f'DROP TABLE "{table}"')
            elif table == "StringIds":
                database.execute("UPDATE StringIds SET value = substr(value, 1, 24)")
            else:
                first = f'SELECT rowid FROM "{table}" LIMIT {TABLE_ROWS}'
                database.execute(f'DELETE FROM "{table}" WHERE rowid NOT IN ({first})')
        database.executescript("PRAGMA journal_mode = OFF; PRAGMA page_size = 512; VACUUM")


def main() -> None:
    for trace in map(Path, sys.argv[2:]):
        content = gzip.decompress(trace.read_bytes()) if trace.suffix == ".gz" else trace.read_bytes()
        if ".json" in trace.suffixes:
            content = json.dumps(thinned(json.loads(content)), separators=(",", ":")).encode()
        elif ".csv" in trace.suffixes:
            content = b"".join(content.splitlines(keepends=True)[:CSV_LINES])
        seed = Path(sys.argv[1], trace.name)
        seed.write_bytes(content)
        if ".sqlite" in trace.suffixes:
            thin_database(seed)
        seed.write_bytes(seed.read_bytes()[:MOST_BYTES])


if __name__ == "__main__":
    main()
