"""The saved model, and risks for new stays."""
