"""JAX: log densities written in it, and BlackJAX's fits of them."""
