"""Searches: their files, their trials, and what has become of those. Ray is not needed here."""
