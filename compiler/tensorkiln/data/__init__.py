"""The values that models take and give, as users write and save them."""
