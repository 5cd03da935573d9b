"""How idle workers learn that there is work."""
