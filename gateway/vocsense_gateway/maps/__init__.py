"""Maps of measured and forecast hours, and the aggregation index."""
