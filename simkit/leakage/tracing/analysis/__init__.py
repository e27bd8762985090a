"""Plan reruns, and derive findings and corrected scores from their traces."""
