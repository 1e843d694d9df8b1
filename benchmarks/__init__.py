"""Each figure beside its baseline, interleaved in one run. Run them with `make bench`."""
