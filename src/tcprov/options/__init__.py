"""Options: how their values are parsed, and who may change them."""
