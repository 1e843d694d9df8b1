"""Forms and buttons in a notebook.

Python describes what to show as `cards.py`. `control.py` sends those to the page, which draws them and reports presses.
`drawing.py` makes the text for a front end without widgets.
"""
