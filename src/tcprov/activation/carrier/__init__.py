"""The folder of the sitecustomize shim. Saved variables name it, so it cannot be renamed."""
