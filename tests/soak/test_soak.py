from soak.rows import soak_rows
from soak.run import soak


def test_a_short_soak_passes_its_audit(tmp_path):
    report = soak(tmp_path, calls=5000, clients=2, users=2, seed=7, pause_s=0.2, most_faults=12)
    assert report["calls"] >= 5000 and len(report["faults"]) >= 4
    # How many succeed depends on when the faults strike. This only shows that the audit had some of each to check.
    assert all(report["outcomes"][kind]["ok"] > 10 for kind in ("single", "job", "user")), report


def test_keyed_rows_finish_through_kills():
    assert sum(soak_rows(rows=300, kills=3, seed=1)["kills"].values()) >= 1
