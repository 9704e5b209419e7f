"""The benchmark models without their weights, and the code that fills them."""
