"""The queue and the pass. It knows protocols, never a provider or a forge by name."""
