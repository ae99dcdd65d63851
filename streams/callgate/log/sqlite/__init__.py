"""The log in one SQLite file, which many threads and processes may share.

Each module uses those below it:

- `log` maps topics to tables, and expires and erases records. Start there.
- `database` runs reads and transactions safely on a shared file. The audit index and the server's notices use it too.
- `files` holds one connection's open files and their locks, and notices when a file is replaced.
- `locks` has the system calls for *lasting* locks, which a process cannot lose by accident as it can SQLite's own.
- `wal` reads SQLite's file headers, to tell whether a write-ahead log belongs to a database and how far it has come.
"""
