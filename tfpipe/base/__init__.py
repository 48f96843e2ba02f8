"""What all layers share: errors, array types, writing files whole, and the machine."""
