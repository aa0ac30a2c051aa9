"""The one training loop, and the devices, schedule and resume state that it owns."""
