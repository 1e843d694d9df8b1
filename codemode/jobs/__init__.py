"""What a job remembers, and the rules that follow from it. They need no event loop, so fakes run under them too.

`run.py` says what becomes of each call: it is answered from memory, held back, or sent. `job.py` begins and ends runs,
and takes a person's verdicts. `twins.py` and `targets.py` notice a rerun that cannot be trusted.
`store.py` is the file.
"""
