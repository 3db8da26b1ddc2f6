"""Statements that go through whole tables: to erase, check and copy them."""
