"""A worker that inserts each job into a database. Its argument is the database's file."""

import sqlite3
import sys
from contextlib import closing

from rig import keep_noting_health, transport

from headrace import App, channel


@channel
def jobs(batch: list[int]):
    with closing(sqlite3.connect(f"file:{sys.argv[1]}?mode=rw", uri=True)) as database, database:
        database.execute("PRAGMA synchronous = OFF")
        database.executemany("INSERT INTO jobs VALUES (?)", zip(batch))


app = App()
app.add(jobs, transport=transport())
keep_noting_health(app)
app.run()
