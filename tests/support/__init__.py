"""What several tests share: sample data, tiny models, servers and stand-ins for the services."""
