"""Plotly figures of one study."""
