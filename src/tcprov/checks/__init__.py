"""The checks. Each turns a Context into a CheckResult, and `check_list` gives their order."""
