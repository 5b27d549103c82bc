"""Models with a latent vector for each datum."""
