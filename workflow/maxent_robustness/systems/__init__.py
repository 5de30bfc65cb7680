"""The controlled systems. `system.get_system` is the entry point for other packages."""
