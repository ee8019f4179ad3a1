"""Monotone dose-response curves, each as a link of log dose."""
