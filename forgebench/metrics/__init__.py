"""One file for each metric. `catalogue` finds every module here that defines `METRICS` or `FAMILIES`.

Reports read these files too, so a function that needs torch, a network or a kernel imports it when it is called.
"""
