"""`agent.share` in a person's notebook, and `agent.notebook` in the cells of an agent beside it.

Start with `shared.py`, the public object, and `share.py`, which answers agents. `offer.py` says which variables are
shared. The agent's side is `notebook.py`.
"""
