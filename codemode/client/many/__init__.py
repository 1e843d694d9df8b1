"""Many calls as one: `map`, `pages` and plans, and the McpResults list that they return.

Start at `mapping.py`, which reads the input with `rows.py` and starts a `Batch`. A batch keeps each row's state, and
makes one `Pass` over the rows for the first attempt and one for each `resume`. What is done for a row is in
`tool_rows.py` (one call, usually sent by `feeder.py`) or `function_rows.py` (the user's function). `table.py` puts the
results beside the input. `pages.py` and `plans.py` are the other two entry points.
"""
