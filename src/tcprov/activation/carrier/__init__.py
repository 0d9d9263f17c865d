"""The folder that goes on PYTHONPATH. It holds nothing but the sitecustomize."""
