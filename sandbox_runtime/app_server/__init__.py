"""The process that holds an environment: its APIs, its state and its grader."""
