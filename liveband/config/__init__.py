"""What an experiment is declared to be: settings, arms, a trial's protocol, and specs."""
