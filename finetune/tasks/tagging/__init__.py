"""Finding entities: reading their annotations, their tags, and the task."""
