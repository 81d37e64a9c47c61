"""How each type is encoded, in each version of the digest scheme."""
