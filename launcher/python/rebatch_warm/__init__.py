"""Keeps an interpreter that has imported a script's heavy libraries, and forks the next workers from it."""
