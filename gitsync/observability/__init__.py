"""What the loop shows of itself: events, queries, metrics, alerts and a self-test."""
