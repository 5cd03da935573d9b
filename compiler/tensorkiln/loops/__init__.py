"""The builder that writes loop-level IR."""
