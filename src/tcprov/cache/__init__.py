"""Cached plans: where they lie, what they depend on, and when they no longer hold."""
