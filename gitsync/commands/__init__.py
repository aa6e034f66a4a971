"""What people ask of the engine, and what they are shown in return."""
