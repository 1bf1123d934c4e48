"""The agent's Python process. Nothing here is trusted once agent code has run."""
