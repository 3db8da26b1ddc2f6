"""Durable online A/B decisions that follow drifting arms."""
