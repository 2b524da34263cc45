"""Run directories, checkpoints, final weights and exports."""
