"""Puts a question, or a call that needs approval, to the person at a notebook."""
