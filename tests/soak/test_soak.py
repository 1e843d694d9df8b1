from soak.run import soak


def test_a_short_soak_passes_its_audit(tmp_path):
    report = soak(tmp_path, calls=3000, clients=4, seed=7, pause_s=0.2, most_faults=12)
    assert report["calls"] >= 3000 and report["outcomes"]["ok"] > 1000 and len(report["faults"]) >= 4
