"""Macros: finite-state machines whose nodes and arcs hold rules."""
