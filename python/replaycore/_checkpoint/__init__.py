"""Checkpoints. docs/checkpoints.md describes the format."""
