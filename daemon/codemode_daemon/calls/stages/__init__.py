"""The stages of a call, one in each file. `calls/pipeline.py` lists them in order."""
