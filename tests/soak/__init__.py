"""Many clients call while everything around them is broken at random. Run it with `make soak`."""
