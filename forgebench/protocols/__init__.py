"""Options, conventions and signatures."""
