"""Matplotlib figures. Each draws on the axes given, or on new ones, and returns them."""
