"""Tables in and out, and saved fits."""
