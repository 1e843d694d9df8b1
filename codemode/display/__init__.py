"""Values as HTML and plain text, for notebooks. What a server wrote stays text. Imported on first display."""
