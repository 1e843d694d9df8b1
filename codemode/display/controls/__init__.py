"""Forms and buttons in a notebook. Python says what to show, as cards; the page draws them, and reports presses."""
