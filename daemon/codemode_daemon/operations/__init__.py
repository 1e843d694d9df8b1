"""The handlers of what clients can ask, a file for each group.

Start with `table.py`, which maps each operation in `codemode/wire/` to the method marked `@handles`, and checks the
caller's role. Tool calls have no handler here: they go to `calls/pipeline.py`.
"""
