"""Mergeable summaries of rows: column statistics and bounded samples."""
