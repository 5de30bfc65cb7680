"""Read the results, records and archives that releases 0.1 and 0.2 stored."""
