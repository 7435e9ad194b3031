"""Renders runs and evaluations as tables, charts and HTML, for the terminal, the dashboard and reports."""
