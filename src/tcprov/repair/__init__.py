"""One module for each part of the toolchain: it surveys, plans and supplies that part."""
