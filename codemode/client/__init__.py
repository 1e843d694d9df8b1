"""The client: `agent`, its proxies, and the link to the daemon.

Start with `agent.py`, and follow one call from `proxies.py` through `chain.py` and `sending.py` to `session.py`.

`many/` has `map`, `pages` and plans, and `jobs.py` has `agent.job`. `offline/` has recordings and fakes, `sharing/` and
`panel/` what a notebook adds, and `sync.py` the blocking `agent.sync`.
"""
