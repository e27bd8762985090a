"""Find identifiers, target proxies, duplicates and serial dependence in a table."""
