"""Puts a question, or a call that needs approval, to the person at a notebook.

`question_card.py` and `approval_card.py` build the cards, `prompting.py` shows one and waits, and `approving.py`
decides who is asked.
"""
