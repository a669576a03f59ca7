"""Input formats: source -> files -> documents -> rows -> questions."""
