"""Figures and sentences for people, shared by the terminal, notebooks and pages."""
