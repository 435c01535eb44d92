"""The text and tables of a report, as blocks that do not depend on the output format."""
