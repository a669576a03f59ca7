"""From a YAML search file to a validated `SearchConfig`."""
