"""From files to the arrays that models take: sources, shards and binding."""
