"""From a name, a file or rows in memory to a Task."""
