"""The command `import`: start an experiment from the history of a past test."""
