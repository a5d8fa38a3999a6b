"""`forge doctor`: whether this machine can score, and what to mend if it cannot."""
