"""`agent.share` in a person's notebook, and `agent.notebook` in the cells of an agent beside it."""
