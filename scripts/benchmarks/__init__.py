"""The benchmarks behind scripts/bench. epochfs-performance(7) gives their method."""
