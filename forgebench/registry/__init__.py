"""The SQLite registry: tables, import, the work queue, cells and the completeness gate."""
