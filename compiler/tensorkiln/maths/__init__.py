"""Plain functions over tensors, a family to a file. They know no front end, whose operators are tables over them."""
