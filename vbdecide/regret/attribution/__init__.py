"""Why there is regret: its shares by kind of error, its cause, and the refit that would remove it."""
