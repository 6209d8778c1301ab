"""The picks in other tools. Each adapter needs its extra, such as `concept-select[langchain]`."""
