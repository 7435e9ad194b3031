"""Table rows: their columns, parsing and preprocessing."""
