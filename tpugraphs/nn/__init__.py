"""What an architecture provides, and the registry of architectures."""
