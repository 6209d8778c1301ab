"""Language models behind one interface: the log-probability of targets after prompts."""
