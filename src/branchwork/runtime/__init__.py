"""What long work needs from its machine: files, cores, workers, checkpoints and progress."""
