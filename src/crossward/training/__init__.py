"""The one training loop, and what is done to a batch on its way in."""
