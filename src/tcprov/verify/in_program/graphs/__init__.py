"""The check of graphs. It compares each graph that Dynamo hands to Inductor with eager.

`hooks.py` wraps the compiled function, and `check.py` holds the steps of one check.
"""
