"""From tables to paired rows: which columns to use, what each is to the target, and means by interval."""
