"""The cases, timers and report of `hipdnn bench`. `suites` lists them all."""
