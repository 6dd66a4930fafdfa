"""What lets a layer learn under any optimiser, from data in any units."""
