"""What some protocols do to two sets of points before they measure them."""
