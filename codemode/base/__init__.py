"""Pure helpers that every other package may use.

`names.py` has the spelling rules, and `patterns.py` the tool patterns. `text.py` makes text safe to print, `masking.py`
hides secrets in it, and `limits.py` has the size limits.
"""
