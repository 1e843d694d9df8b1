"""Makes a small shop.db, and the folder that sync.py writes to. The customer in France fails until out/FR exists."""

import contextlib
import sqlite3
from pathlib import Path

Path("out/DE").mkdir(parents=True, exist_ok=True)
with contextlib.closing(sqlite3.connect("shop.db", isolation_level=None)) as db:
    db.execute("create table if not exists customers(id primary key, country, name, version)")
    rows = [(number, "FR" if number == 7 else "DE", f"Company {number}", 1) for number in range(20)]
    db.executemany("insert or ignore into customers values (?, ?, ?, ?)", rows)
