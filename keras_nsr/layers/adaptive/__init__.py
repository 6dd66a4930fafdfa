"""What lets a layer learn under Keras's defaults, from data in any units."""
