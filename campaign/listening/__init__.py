"""The page on which people review clips and vote."""
