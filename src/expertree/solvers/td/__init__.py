"""Temporal-difference learning."""
