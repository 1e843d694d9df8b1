"""The daemon's clients, and the ways to reach the people behind them.

Start with `client.py`, which defines `Client` and `Caller`, and `directory.py`, which keeps them. `approvals.py` waits
for a person's yes, and `host_channel.py` and `notebooks.py` carry the questions.
"""
