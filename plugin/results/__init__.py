"""What a run leaves: detections scored against the truth, the `Result`, and its folder."""
