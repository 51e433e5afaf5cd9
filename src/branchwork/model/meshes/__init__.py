"""What a model that was fitted on meshes keeps of them, and how it meets new ones."""
