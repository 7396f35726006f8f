"""Planning a graph, and binding and launching a plan."""
