"""Episodes and their traces, in SQL."""
