"""Finding the transform that takes a raw prediction into the GT frame. Its file is never changed."""
