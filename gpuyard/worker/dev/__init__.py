"""A worker that is held for a person: it takes edits, and ends when it is idle."""
