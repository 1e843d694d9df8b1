"""What a call returns, and how it is parsed, made into a table, paged and displayed.

Start with `tool_result.py`. `parse()` is in `parsing.py`, which uses the text readers in `readers/`.

`to_frame()` starts in `finding.py`: `inference.py` proposes a `layout.py`, `doubts.py` lists reasons to distrust it,
`tables.py` applies it, and `frames.py` builds the DataFrame. `envelope.py` tells whether rows are missing.

`paging.py` works out the next request of a paged tool, and `drawing.py` shows a result in a notebook.
"""
