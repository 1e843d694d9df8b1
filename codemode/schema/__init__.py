"""From JSON Schema to names, arguments and signatures. No I/O.

Start with `arguments.py`, which binds a Python call to a tool's parameters, with `coercion.py`. `shape.py` reads a
schema for `signature.py` and `stubs.py`. `validation.py` checks values, and `portable.py` adapts schemas for models'
APIs.
"""
