"""Contracts: what a server's tools do not say about themselves, as data.

Start with `terms.py`, which reads what a user writes. `contract.py` finds the terms that apply to one tool, among them
those that we ship in `shipped/`. `answer.py` is what their patterns are matched against.
"""
