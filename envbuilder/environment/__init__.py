"""An environment that exists and changes: its back ends, record, guard and rollback."""
