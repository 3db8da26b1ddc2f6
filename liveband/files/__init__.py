"""Campaigns, trials and old logs as files."""
