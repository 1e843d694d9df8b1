"""What a person is shown: notices, and values as HTML or plain text. What a server wrote stays text.

`observer.py` is where notices and progress go. `markup.py` makes all the HTML, which `views.py` and `bars.py` use.
`controls/` has the forms and buttons.
"""
