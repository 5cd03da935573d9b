"""How cases ended, in the form that is stored and sent. The service's API imports this, so it needs no NumPy."""
