from . import actions, losses, risks

__all__ = ["actions", "losses", "risks"]
