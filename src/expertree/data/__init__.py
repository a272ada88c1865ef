"""From the rows that a caller gives to the arrays that a solver reads."""
