"""From JSON Schema to names, arguments and signatures. No I/O."""
