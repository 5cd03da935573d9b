"""Regular expressions in RE2's syntax, compiled to an automaton that the runtime's `patterns.c` walks."""
