"""Reading, preprocessing and batching question-answering data."""
