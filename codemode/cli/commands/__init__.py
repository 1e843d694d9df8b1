"""One module for each command or group, named after it. `cli/main.py` lists them."""
