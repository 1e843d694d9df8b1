"""Functions that were saved for later. The daemon reads them, and never runs one.

`library.py` stores them, and `outline.py` parses one. Who may use which is in `operations/skills.py`.
"""
