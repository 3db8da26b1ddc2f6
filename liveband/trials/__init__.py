"""Serve a trial: enrolment, outcomes, looks and blinding under a locked protocol."""
