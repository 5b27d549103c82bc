"""What an action costs under the reference: regret with its interval, EVPI, bounds and attribution."""
