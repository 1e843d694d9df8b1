"""What is known about each server's tools.

Start with `snapshot.py`, which lists a server's tools and stores them. `diff.py` compares two listings, `search.py`
ranks tools, and `observed.py` learns the shapes of their results.
"""
