"""Finding, reading, checking and editing mcp.json.

`find.py` chooses the file, and `read.py` turns it into the `models.py`, by way of `document.py`, `sections.py` and
`translate.py`. `launch.py` resolves an entry into what is started. Other clients' formats are in `dialects.py`.
"""
