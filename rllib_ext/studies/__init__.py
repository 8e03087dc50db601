"""From a study file or a command line to packs scheduled on Tune."""
