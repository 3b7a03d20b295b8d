"""Calls to models: providers, routes, the scheduler, retries and the budget."""
