"""Runs shown to people and to CI: the terminal, HTML and JUnit."""
