"""The findings of `forge audit`, and how they are printed."""
