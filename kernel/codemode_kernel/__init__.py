"""The IPython kernel that injects `agent`."""
