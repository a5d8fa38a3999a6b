"""The one definition of the schema, which the migrations are tested against. Times are Unix seconds.

Nothing is imported here, since building every model would add a tenth to the time of `forge status`.
"""
