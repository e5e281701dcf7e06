"""What exit, SIGTERM, forks and child processes mean for a run."""
