"""The renderers of a report. Only `figures` imports Matplotlib, and only `page` imports Plotly."""
