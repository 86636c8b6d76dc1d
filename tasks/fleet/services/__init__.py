"""Services whose endpoints are in other clusters."""
