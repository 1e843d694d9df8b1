"""For the processes that are ours alone: the daemon and the command line."""

import sys


def skip_iri_grammar() -> None:
    """JupyterLab brings a package that builds a grammar for seconds when jsonschema is imported. We check no IRIs."""
    sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]
