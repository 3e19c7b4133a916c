"""What `compare` runs: its plan, which results are current, and the jobs that make the others."""
