"""Turns what a user gives to a saved model into checked batches of inputs. A bundle contains this package."""
