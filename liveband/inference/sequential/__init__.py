"""Tests that keep their error rate however often one looks."""
