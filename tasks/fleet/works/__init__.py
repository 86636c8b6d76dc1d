"""Works: applying their manifests to members, and reading back what became of them."""
