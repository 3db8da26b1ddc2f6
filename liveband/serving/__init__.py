"""Joins the mathematics to the store, for one live experiment."""
