"""The cube of estimates and true risks: its layout, summaries and storage."""
