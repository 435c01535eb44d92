"""The charts of a report, as data that do not depend on a plotting library."""
