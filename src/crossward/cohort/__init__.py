"""Who is eligible, their labels, the cut at the prediction time, and the splits."""
