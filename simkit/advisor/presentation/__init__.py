"""Present an `Evaluation`: as a summary, a report, JSON and a file of predictions."""
