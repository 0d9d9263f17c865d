"""Pure functions from facts and the manifest to choices and findings. No I/O."""
