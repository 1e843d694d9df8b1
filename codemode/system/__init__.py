"""Hides the differences between operating systems from the rest of codemode.

No code outside this package asks which system it runs on. The modules directly in this folder are the interface. Where
the systems differ much, such a module only re-exports the module of the same name in `posix/` or `windows/`. The POSIX
side says what each function promises, and the Windows side says how it differs.

There are four main interfaces:

- Byte streams that count what has been written: `streams`, `outbox`, `sockets` and `listener`.
- Supervision of process trees: `processes`, `warden` and `detaching`.
- Locks between processes: `locks`.
- Files that are private to one user: `privacy`.

Start with `posix/processes.py` and `outbox.py`. Together they show how a server is started and written to, and how
codemode proves that a call never reached it.
"""
